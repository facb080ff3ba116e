/* The header of a GGUF file, version 3: typed metadata, then a directory of tensors. The tensors' data
 * follows it in the same order, each padded to GGUF_ALIGNMENT. Start from {0}; gguf_finish reports any
 * failure.
 */
#ifndef DROVER_ENGINE_EXPORT_GGUF_H
#define DROVER_ENGINE_EXPORT_GGUF_H

#include <stdint.h>

#include "common/buffer.h"

enum { GGUF_ALIGNMENT = 32 };

/* The numbers are the format's. */
typedef enum {
    GGUF_U32 = 4,
    GGUF_I32 = 5,
    GGUF_F32 = 6,
    GGUF_BOOL = 7,
    GGUF_STRING = 8,
    GGUF_ARRAY = 9
} gguf_type;

typedef struct {
    const char *architecture; /* Stands before each key that starts with a dot. */
    buffer metadata, tensors;
    uint64_t key_count, tensor_count, data_bytes;
} gguf_header;

void gguf_set_count(gguf_header *h, const char *key, uint64_t value);
void gguf_set_real(gguf_header *h, const char *key, double value);
void gguf_set_flag(gguf_header *h, const char *key, bool value);
void gguf_set_text(gguf_header *h, const char *key, const char *text);
/* `items` is what gguf_append_string wrote, or else plain values. It is freed. */
void gguf_set_array(gguf_header *h, const char *key, gguf_type type, size_t count, buffer *items);
void gguf_append_string(buffer *out, const char *text, size_t length);

/* A vector has 0 `rows`. `type` is ggml's number for how the values are stored. */
void gguf_add_tensor(gguf_header *h, const char *name, size_t rows, size_t columns, uint32_t type,
                     uint64_t bytes);

/* The zeros that follow this many bytes. */
static inline size_t gguf_padding(uint64_t bytes) {
    return (size_t)(-bytes % GGUF_ALIGNMENT);
}

/* Appends the header, with its padding. */
drover_status gguf_finish(const gguf_header *h, buffer *out, drover_error *err);
void gguf_free(gguf_header *h);

#endif
