/* A frozen weight matrix [out, in], in the form that its precision multiplies.
 *
 * One copy serves the forward product and embedding look-ups, and the backward product too unless its format
 * has a transposed one. It is filled in pieces, in any order, and then never changes. It borrows nothing.
 */
#ifndef DROVER_ENGINE_TENSOR_PACKED_H
#define DROVER_ENGINE_TENSOR_PACKED_H

#include "engine/tensor/dtype.h"

/* engine/kernels/kernels.h describes a panel; the padding is zeros. */
typedef struct packed {
    size_t out, in;
    const weight_format *format;
    size_t panel_bytes;
    char *panels;
    struct packed *transposed; /* NULL, or without panels until a backward product asks for it */
} packed;

/* The panel that holds `output`. */
static inline char *packed_panel(const packed *matrix, size_t output) {
    return matrix->panels + output / KERNEL_PANEL * matrix->panel_bytes;
}

/* A piece starts at a multiple of this, and is a multiple of it long unless it is the last. */
enum { PACKED_PIECE = 64 };

/* `precision` must have been resolved. */
drover_status packed_create(size_t out, size_t in, drover_precision precision, packed_role role,
                            packed **matrix, drover_error *err);
void packed_free(packed *matrix);

/* The memory that packed_create takes, and what a backward product adds to it. */
uint64_t packed_bytes(size_t out, size_t in, drover_precision precision, packed_role role);
uint64_t packed_transposed_bytes(size_t out, size_t in, drover_precision precision, packed_role role);

/* The matrix [in, out] that `transposed` stands for, made on first use from the weights as they are held.
 * NULL fails the step. */
const packed *packed_transposed(drover_context *ctx, const packed *matrix);
/* Gives back its memory. `matrix` may be NULL. */
void packed_drop_transposed(packed *matrix);

/* From nn.Linear's and nn.Embedding's layout: `values` is [count, in], for outputs from `first`. */
void packed_set_outputs(drover_context *ctx, packed *matrix, size_t first, size_t count, const float *values);

/* Supplies rows [first, first + count) of the stored matrix as fp32. Called from several threads. */
typedef drover_status packed_read_fn(void *user, size_t first, size_t count, float *values,
                                     drover_error *err);

/* Fills the whole matrix, each thread reading and packing pieces that fit its cache: the fastest way
 * to load. The stored matrix is [in, out] if `conv1d`, else [out, in]. */
drover_status packed_load(drover_context *ctx, packed *matrix, bool conv1d, packed_read_fn *read, void *user,
                          drover_error *err);

/* The `in` weights of one output, as they are held. */
void packed_get_output(const packed *matrix, size_t index, float *values);

/* Some of the outputs, each exactly as it is held: packing them again would round again. The result is the
 * current step's memory; NULL fails the step. */
packed *packed_select_outputs(drover_context *ctx, const packed *matrix, const int32_t *outputs,
                              size_t count);

#endif
