#include "engine/ops/dropout.h"

#include <assert.h>

typedef struct {
    const kernel_set *kernels;
    const ops_dropout_args *dropout;
    float_rows x, y;
    size_t cols;
} dropout_job;

static void drop_rows(void *user, size_t first, size_t end) {
    const dropout_job *job = user;
    for (size_t row = first; row < end; row++)
        job->kernels->dropout(float_row(job->x, row), float_row(job->y, row), job->cols, 0,
                              dropout_key(job->dropout, row), job->dropout->rate);
}

void dropout_rows(drover_context *ctx, const ops_dropout_args *dropout, float_rows x, float_rows y,
                  size_t rows, size_t cols) {
    assert(dropout->rate <= 1);
    if (!context_failed(ctx))
        context_for(ctx, rows, cols, drop_rows, &(dropout_job){&ctx->kernels, dropout, x, y, cols});
}

typedef struct {
    tensor *x;
    ops_dropout_args dropout;
} dropout_saved;

static void dropout_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    const dropout_saved *s = saved;
    float_rows grad = {dy, y->cols};
    dropout_rows(ctx, &s->dropout, grad, grad, y->rows, y->cols);
    tape_give(ctx, s->x, dy);
}

tensor *ops_dropout(drover_context *ctx, tensor *x, const ops_dropout_args *dropout) {
    if (!dropout_is_on(ctx, dropout))
        return x;
    tensor *y = tensor_new(ctx, x->dtype, x->rows, x->cols);
    float_rows in = tensor_input(ctx, x);
    float_rows out = tensor_output(ctx, y);
    if (tape_wants(ctx, x))
        tape_record(ctx, y, dropout_backward, &(dropout_saved){x, *dropout}, sizeof(dropout_saved));
    dropout_rows(ctx, dropout, in, out, x->rows, x->cols);
    return tensor_commit(ctx, y, out);
}
