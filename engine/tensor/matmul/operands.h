/* Bringing a product's operands into the forms that kernels take. Private to the matmul files. */
#ifndef DROVER_ENGINE_TENSOR_MATMUL_OPERANDS_H
#define DROVER_ENGINE_TENSOR_MATMUL_OPERANDS_H

#include "engine/tensor/matmul/matmul.h"

/* What the left operand is turned into. LEFT_PAIRS is LEFT_BF16 for a CPU that multiplies bf16. */
typedef enum { LEFT_FLOAT, LEFT_BF16, LEFT_PAIRS, LEFT_QUANTIZED } left_form;

typedef struct {
    left_form form;
    const void *data;
    size_t row, step;    /* in words of four bytes */
    size_t depth;        /* k, with the padding that the form needs */
    kernel_form weights; /* that it was quantised for */
} left_operand;

/* All of a, in scratch unless it can be used as it is. May fail the step. */
left_operand left_prepare(drover_context *ctx, const matmul_args *args);

/* Points a product at the operand's part that starts at (row, k). */
void left_select(const left_operand *left, size_t row, size_t k, kernel_product *product);

/* Rows [k, k + depth) and columns [col, col + cols) of b. */
typedef struct {
    size_t k, depth, col, cols;
} right_part;

/* The floats from one panel to the next in a workspace; the extra line spreads them over the cache. */
static inline size_t right_panel_floats(size_t depth) {
    return (kernel_round_up(depth, KERNEL_PANEL) + 1) * KERNEL_PANEL;
}

/* Both copy a part into fp32 panels, `stride` or right_panel_floats apart. */
void right_fetch_view(const kernel_set *kernels, matrix_view b, right_part part, float *panels,
                      size_t stride);
void right_fetch_weights(const kernel_set *kernels, const matmul_args *args, right_part part, float *panels);

/* The memory that holds a part. */
kernel_prefetch right_locate(const matmul_args *args, right_part part);

/* The blas back end: computes c's rows and columns of `block`, which is at most BLAS_BLOCK_COLS wide. */
enum { BLAS_BLOCK_COLS = 512, BLAS_BLOCK_DEPTH = 256 };
void matmul_blas_block(const drover_context *ctx, const matmul_args *args, const left_operand *left,
                       const matmul_block *block);

#endif
