/* A right operand that is packed once and then multiplied many times: by each time step, or by each tile of
 * patches. On the blas back end it is a plain matrix. It borrows its memory. */
#ifndef DROVER_ENGINE_OPS_PANELS_H
#define DROVER_ENGINE_OPS_PANELS_H

#include "engine/tensor/matmul/matmul.h"

typedef struct {
    float *data;
    size_t depth, cols;
    size_t line, panel; /* floats from one k to the next, and from one KERNEL_PANEL columns to the next */
} panels;

/* Uninitialised. `allocate` is step_alloc or context_scratch, and may fail the step. */
panels panels_new(drover_context *ctx, void *allocate(drover_context *, size_t, size_t), size_t depth,
                  size_t cols);

/* Sets rows [k, k + depth) to the first rows of `from`, rounded. Uses the threads. */
void panels_fill(drover_context *ctx, const panels *b, size_t k, size_t depth, matrix_view from,
                 drover_dtype rounding);

/* c[rows, cols] = a[rows, depth] times the part of b at (k, col). `col` is a multiple of KERNEL_PANEL. */
typedef struct {
    matrix_view a;
    size_t rows, k, depth, col, cols;
    float_rows c;
    bool accumulate;
} panels_product;

/* On the calling thread alone. */
void panels_multiply(const drover_context *ctx, const panels *b, const panels_product *product);

#endif
