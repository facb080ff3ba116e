/* Every matrix product of the engine: blocked for the caches, shared among the threads, on either back end.
 *
 * A thread owns whole outputs and takes their terms in order, so on the native back end neither the
 * blocking nor the sharing changes a byte. Like an op, a product does nothing once the step has failed.
 */
#ifndef DROVER_ENGINE_TENSOR_MATMUL_MATMUL_H
#define DROVER_ENGINE_TENSOR_MATMUL_MATMUL_H

#include "engine/tensor/context.h"
#include "engine/tensor/packed.h"

/* Element (i, j) is data[i * row + j * col], and one of the two strides is 1. But a view from matrix_prepare
 * may lie as the kernels read it: then each KERNEL_PANEL columns start `panel` floats after the last. */
typedef struct {
    const float *data;
    size_t row, col, panel;
} matrix_view;

static inline matrix_view matrix_plain(const float *data, size_t stride) {
    return (matrix_view){data, stride, 1, 0};
}

/* The transpose of the matrix whose rows lie `stride` apart. */
static inline matrix_view matrix_transposed(const float *data, size_t stride) {
    return (matrix_view){data, 1, stride, 0};
}

/* The part from (i, j) on. In a prepared view, j is a multiple of KERNEL_PANEL. */
static inline matrix_view matrix_from(matrix_view m, size_t i, size_t j) {
    m.data += i * m.row + (m.panel ? j / KERNEL_PANEL * m.panel : j * m.col);
    return m;
}

/* Room for a right operand [depth, cols] that is laid out once and then multiplied many times: by each time
 * step, or by each tile of patches. `allocate` is step_alloc or context_scratch, and may fail the step. */
matrix_view matrix_prepare(drover_context *ctx, void *allocate(drover_context *, size_t, size_t),
                           size_t depth, size_t cols);
/* Fills the first [depth, cols] of such a view, rounding the values. */
void matrix_fill(drover_context *ctx, matrix_view to, matrix_view from, size_t depth, size_t cols,
                 drover_dtype rounding);

enum { MATMUL_BLOCK_ROWS = 576, MATMUL_BLOCK_COLS = 64, MATMUL_SHORT_SUM = 64 };

/* A finished part of c, no larger than those limits and still in the cache. */
typedef struct {
    size_t row, rows, col, cols;
    size_t thread;
    float *workspace; /* for matmul_block_product */
} matmul_block;

typedef void matmul_finish_fn(void *user, const matmul_block *block);

/* c[m, n] = a[m, k] b[k, n], for k > 0. */
typedef struct {
    size_t m, n, k;
    matrix_view a;

    /* Either frozen weights, multiplied as their precision says. Then a is plain, and b is [in, out],
     * or [out, in] if `backward`. */
    const packed *weights;
    bool backward;
    /* Or any matrix. Both inputs are first rounded to `rounding`; the arithmetic is fp32. */
    matrix_view b;
    drover_dtype rounding;
    size_t next_k; /* of a prepared b: how many rows after these the next product will read */

    float_rows c;
    bool accumulate; /* add to c */
    /* Sum each MATMUL_SHORT_SUM terms by themselves, and add up those sums, which rounds less. Integer
     * products and the BLAS ignore it. */
    bool short_sums;

    matmul_finish_fn *finish; /* may be NULL; runs on the thread that made the block */
    void *user;
} matmul_args;

void matmul(drover_context *ctx, const matmul_args *args);

/* Several forward products of the same a, such as q, k and v. It is quantised once, and the threads share the
 * columns of them all. */
void matmul_together(drover_context *ctx, const matmul_args *args, size_t count);

/* Only the finish, of a c that has been computed in some other way. */
void matmul_finish(drover_context *ctx, const matmul_args *args);

/* On the calling thread alone, for an op that shares out tiles of its own. b is prepared, and a is plain. */
void matmul_tile(const drover_context *ctx, const matmul_args *args);

/* For a finish function: the block's part of a[m, k] b[k, n], written or added to `c`, which points at
 * the block's corner. Always native and in fp32. */
void matmul_block_product(const kernel_set *kernels, const matmul_block *block, float_rows a, matrix_view b,
                          size_t k, float_rows c, bool accumulate);

#endif
