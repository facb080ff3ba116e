/* The blas back end. Frozen weights are widened a block at a time, so they are still held only once. */
#include "engine/tensor/matmul/operands.h"

typedef struct {
    const float *data;
    int form, stride;
} blas_matrix;

/* BLAS wants a stride of at least a row's length, even where there is only one row. */
static blas_matrix blas_view(const float *corner, size_t row, size_t col, size_t rows, size_t cols) {
    if (col == 1 && (row >= cols || rows == 1))
        return (blas_matrix){corner, BLAS_PLAIN, (int)(row > cols ? row : cols)};
    return (blas_matrix){corner, BLAS_TRANSPOSED, (int)(col > rows ? col : rows)};
}

static blas_matrix widen_weights(const kernel_set *kernels, const matmul_args *args, right_part part,
                                 float *workspace) {
    size_t output = args->backward ? part.k : part.col;
    size_t outputs = args->backward ? part.depth : part.cols;
    size_t stride = kernel_round_up(outputs, KERNEL_PANEL) | KERNEL_PANEL;
    kernel_piece piece = {.form = args->weights->format->form,
                          .first = args->backward ? part.col : part.k,
                          .count = kernel_round_up(args->backward ? part.cols : part.depth, KERNEL_PANEL)};
    for (size_t j = 0; j < outputs; j += KERNEL_PANEL) {
        piece.panel = packed_panel(args->weights, output + j);
        kernels->unpack(&piece, workspace + j, stride);
    }
    return (blas_matrix){workspace, args->backward ? BLAS_TRANSPOSED : BLAS_PLAIN, (int)stride};
}

static blas_matrix fetch_right(const kernel_set *kernels, const matmul_args *args, right_part part,
                               float *workspace) {
    if (args->weights)
        return widen_weights(kernels, args, part, workspace);
    matrix_view b = args->b;
    blas_matrix right =
        blas_view(b.data + part.k * b.row + part.col * b.col, b.row, b.col, part.depth, part.cols);
    if (args->rounding == DROVER_DTYPE_FP32)
        return right;
    size_t lines = right.form == BLAS_PLAIN ? part.depth : part.cols;
    size_t length = right.form == BLAS_PLAIN ? part.cols : part.depth;
    for (size_t i = 0; i < lines; i++)
        round_to_dtype(kernels, args->rounding, right.data + i * (size_t)right.stride, workspace + i * length,
                       length);
    return (blas_matrix){workspace, right.form, (int)length};
}

void matmul_blas_block(const drover_context *ctx, const matmul_args *args, const left_operand *left,
                       const matmul_block *block) {
    bool copies = args->weights || args->rounding != DROVER_DTYPE_FP32;
    size_t most = copies ? BLAS_BLOCK_DEPTH : args->k;
    for (size_t k = 0; k < args->k; k += most) {
        right_part part = {k, kernel_min(args->k - k, most), block->col, block->cols};
        blas_matrix a = blas_view((const float *)left->data + block->row * left->row + k * left->step,
                                  left->row, left->step, block->rows, part.depth);
        blas_matrix b = fetch_right(&ctx->kernels, args, part, block->workspace);
        ctx->blas->sgemm(BLAS_ROW_MAJOR, a.form, b.form, (int)block->rows, (int)block->cols, (int)part.depth,
                         1, a.data, a.stride, b.data, b.stride, k > 0 || args->accumulate ? 1.0F : 0.0F,
                         float_row(args->c, block->row) + block->col, (int)args->c.stride);
    }
}
