/* Stored tensors, whatever holds them: safetensors, torch.save's zip and legacy forms, or shards of either.
 *
 * Opening reads only the directory and checks it against the file's size, so every listed tensor can be
 * read. Reads use pread into the caller's memory and nothing is mapped, so loading adds little to the peak.
 * An open `weights` never changes, and any number of threads may read from it at once.
 * It owns its descriptors and every weights_tensor; it keeps no pointer into the drover_files.
 */
#ifndef DROVER_ENGINE_FORMATS_WEIGHTS_H
#define DROVER_ENGINE_FORMATS_WEIGHTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <drover/error.h>
#include <drover/files.h>

enum { WEIGHTS_MAX_RANK = 8 };

typedef enum {
    WEIGHTS_F32,
    WEIGHTS_F16,
    WEIGHTS_BF16,
    WEIGHTS_F64,
    WEIGHTS_I64,
    WEIGHTS_I32,
    WEIGHTS_I16,
    WEIGHTS_I8,
    WEIGHTS_U8,
    WEIGHTS_BOOL,
    WEIGHTS_OTHER, /* Listed, so that it can be skipped or refused by name, but not readable. */
} weights_dtype;

/* A row is one index of the first dimension. A scalar has one row of one element. */
typedef struct {
    const char *name;
    const char *file; /* The name of the file that holds it, for messages. */
    weights_dtype dtype;
    const char *dtype_name; /* As safetensors spells it: "BF16", "F8_E4M3". */
    int rank;
    size_t shape[WEIGHTS_MAX_RANK];
    size_t rows;
    size_t row_elements;
} weights_tensor;

typedef struct weights weights;

/* Opens the first that `files` has of BASE.safetensors, BASE.safetensors.index.json, BASE.bin and
 * BASE.bin.index.json. `base` is "model" (whose .bin forms are pytorch_model.*) or "adapter_model". */
drover_status weights_open(const drover_files *files, const char *base, weights **out, drover_error *err);
void weights_close(weights *w);

/* Tensors are listed in order of name. */
size_t weights_count(const weights *w);
const weights_tensor *weights_at(const weights *w, size_t index);
/* NULL if absent. */
const weights_tensor *weights_find(const weights *w, const char *name);
/* The position of `tensor` in the list, for keeping track of which were used. */
size_t weights_index(const weights *w, const weights_tensor *tensor);

/* Bytes an element; 0 for WEIGHTS_OTHER. */
size_t weights_dtype_size(weights_dtype dtype);

/* Both write rows [first_row, first_row + rows) densely, in row-major order: as stored, or as fp32. */
drover_status weights_read_raw(const weights *w, const weights_tensor *tensor, size_t first_row, size_t rows,
                               void *out, drover_error *err);
drover_status weights_read_f32(const weights *w, const weights_tensor *tensor, size_t first_row, size_t rows,
                               float *out, drover_error *err);
/* The same of the elements [first_col, first_col + cols) of each row. Of a remote file it fetches no others.
 */
drover_status weights_read_columns(const weights *w, const weights_tensor *tensor, size_t first_row,
                                   size_t rows, size_t first_col, size_t cols, float *out, drover_error *err);

#endif
