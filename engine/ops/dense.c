/* A linear layer whose weights may train. */
#include "engine/ops/tape.h"
#include "engine/tensor/matmul/matmul.h"

#include <assert.h>

typedef struct {
    tensor *x, *weight, *bias;
    drover_dtype rounding;
} dense;

static void dense_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    const dense *op = saved;
    if (op->x->needs_grad) {
        float_rows weight = tensor_input(ctx, op->weight);
        matmul(ctx, &(matmul_args){.m = y->rows,
                                   .n = op->x->cols,
                                   .k = y->cols,
                                   .a = matrix_plain(dy, y->cols),
                                   .b = matrix_plain(weight.data, weight.stride),
                                   .rounding = op->rounding,
                                   .c = tape_grad(ctx, op->x),
                                   .accumulate = true});
    }
    if (op->weight->needs_grad && y->rows > 0) {
        float_rows x = tensor_input(ctx, op->x);
        matmul(ctx, &(matmul_args){.m = y->cols,
                                   .n = op->x->cols,
                                   .k = y->rows,
                                   .a = matrix_transposed(dy, y->cols),
                                   .b = matrix_plain(x.data, x.stride),
                                   .rounding = op->rounding,
                                   .c = tape_grad(ctx, op->weight),
                                   .accumulate = true});
    }
    if (tape_wants(ctx, op->bias)) {
        float *grad = tape_grad(ctx, op->bias).data;
        for (size_t row = 0; row < y->rows && !context_failed(ctx); row++)
            ctx->kernels.add(grad, dy + row * y->cols, grad, y->cols);
    }
    tape_release(ctx, dy, y->rows, y->cols);
}

typedef struct {
    const kernel_set *kernels;
    float_rows y;
    const float *bias;
} bias_job;

static void add_bias(void *user, const matmul_block *block) {
    const bias_job *job = user;
    job->kernels->finish(&(kernel_finish){.rows = block->rows,
                                          .cols = block->cols,
                                          .c = float_row(job->y, block->row) + block->col,
                                          .c_row = job->y.stride,
                                          .bias = job->bias + block->col});
}

static tensor *dense_forward(drover_context *ctx, dense op, drover_dtype dtype) {
    tensor *x = op.x, *weight = op.weight, *bias = op.bias;
    if (context_failed(ctx))
        return tensor_failed(ctx);
    assert(x->cols == weight->cols && (!bias || (bias->rows == 1 && bias->cols == weight->rows)));
    tensor *y = tensor_new(ctx, dtype, x->rows, weight->rows);
    if (tape_wants(ctx, x) || tape_wants(ctx, weight) || tape_wants(ctx, bias))
        tape_record(ctx, y, dense_backward, &op, sizeof op);
    float_rows a = tensor_input(ctx, x);
    float_rows b = tensor_input(ctx, weight);
    bias_job job = {&ctx->kernels, tensor_output(ctx, y), bias ? tensor_input(ctx, bias).data : NULL};
    matmul(ctx, &(matmul_args){.m = x->rows,
                               .n = weight->rows,
                               .k = x->cols,
                               .a = matrix_plain(a.data, a.stride),
                               .b = matrix_transposed(b.data, b.stride),
                               .rounding = op.rounding,
                               .c = job.y,
                               .finish = bias ? add_bias : NULL,
                               .user = &job});
    return tensor_commit(ctx, y, job.y);
}

tensor *ops_dense(drover_context *ctx, tensor *x, tensor *weight, tensor *bias) {
    drover_dtype dtype = drover_dtype_promote(x->dtype, weight->dtype);
    return dense_forward(ctx, (dense){x, weight, bias, DROVER_DTYPE_FP32},
                         bias ? drover_dtype_promote(dtype, bias->dtype) : dtype);
}

tensor *ops_dense_rounded(drover_context *ctx, tensor *x, tensor *weight, tensor *bias,
                          drover_dtype rounding) {
    return dense_forward(ctx, (dense){x, weight, bias, rounding}, x->dtype);
}
