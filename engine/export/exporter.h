/* One export: architecture.c and vocabulary.c fill the header and list the tensors, which tensors.c writes.
 * It borrows the spec, the weights and the options.
 */
#ifndef DROVER_ENGINE_EXPORT_EXPORTER_H
#define DROVER_ENGINE_EXPORT_EXPORTER_H

#include <drover/export.h>

#include "common/file.h"
#include "engine/export/gguf.h"
#include "engine/models/spec.h"

/* How rows, or a vector's elements, are moved. */
typedef enum {
    ORDER_KEPT,
    ORDER_PAIRED, /* each head's i and i + size / 2 become neighbours, which is how Llama's RoPE runs there */
    ORDER_GATHERED, /* q, k and v of each head in turn become all q, all k and all v */
} row_order;

typedef struct {
    char name[48];
    size_t rows, columns; /* as written; a vector has 0 rows */
    drover_gguf_type type;
    const parameter *source;
    const float *values; /* where there is no source */
    row_order order;
    float offset; /* added to each value */
} exported_tensor;

typedef struct {
    const model_spec *spec;
    const weights *stored;
    const drover_gguf_options *options;
    gguf_header header;
    buffer tensors; /* of exported_tensor */
    arena memory;
    uint32_t context_length;
    drover_error *err;
} exporter;

void export_warn(const exporter *e, const char *format, ...) PRINTF_LIKE(2, 3);

drover_status export_architecture(exporter *e);
drover_status export_vocabulary(exporter *e, const drover_tokenizer *tokenizer);

/* Adds each listed tensor to the header. */
void export_declare_tensors(exporter *e);
drover_status export_write_tensors(const exporter *e, file_writer *file);

#endif
