/* LayerNorm and RMSNorm. The backward pass works the moments out again rather than saving them. */
#include "engine/ops/tape.h"

#include <assert.h>

typedef struct {
    tensor *x;
    const float *gain, *bias;
    size_t width;
    float epsilon;
    bool centre;

    const kernel_set *kernels;
    float_rows values, y; /* y is dy in the backward pass */
} norm;

static void norm_rows(void *user, size_t first, size_t end) {
    const norm *op = user;
    for (size_t row = first; row < end; row++)
        for (size_t col = 0; col < op->x->cols; col += op->width)
            op->kernels->norm(float_row(op->values, row) + col, op->gain, op->bias, op->epsilon, op->centre,
                              float_row(op->y, row) + col, op->width);
}

static void norm_backward_rows(void *user, size_t first, size_t end) {
    const norm *op = user;
    for (size_t row = first; row < end; row++)
        for (size_t col = 0; col < op->x->cols; col += op->width)
            op->kernels->norm_backward(float_row(op->values, row) + col, op->gain, op->epsilon, op->centre,
                                       float_row(op->y, row) + col, op->width);
}

static void run(drover_context *ctx, norm op, context_range_fn *rows) {
    op.kernels = &ctx->kernels;
    op.values = tensor_input(ctx, op.x);
    if (!context_failed(ctx))
        context_for(ctx, op.x->rows, 2 * op.x->cols, rows, &op);
}

static void norm_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    norm op = *(const norm *)saved;
    op.y = (float_rows){dy, y->cols};
    run(ctx, op, norm_backward_rows);
    tape_give(ctx, op.x, dy);
}

static tensor *forward(drover_context *ctx, norm op) {
    if (context_failed(ctx))
        return tensor_failed(ctx);
    assert(op.width > 0 && op.x->cols % op.width == 0);
    tensor *y = tensor_new(ctx, op.x->dtype, op.x->rows, op.x->cols);
    if (tape_wants(ctx, op.x))
        tape_record(ctx, y, norm_backward, &op, sizeof op);
    op.y = tensor_output(ctx, y);
    run(ctx, op, norm_rows);
    return tensor_commit(ctx, y, op.y);
}

tensor *ops_layer_norm(drover_context *ctx, tensor *x, const float *gain, const float *bias, float epsilon) {
    return forward(
        ctx,
        (norm){.x = x, .gain = gain, .bias = bias, .width = x->cols, .epsilon = epsilon, .centre = true});
}

tensor *ops_rms_norm(drover_context *ctx, tensor *x, const float *gain, size_t width, float epsilon) {
    return forward(ctx, (norm){.x = x, .gain = gain, .width = width, .epsilon = epsilon});
}
