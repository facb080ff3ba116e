/* LayerNorm and RMSNorm. The backward pass works the moments out again rather than saving them. */
#include "engine/ops/tape.h"

#include <assert.h>

typedef struct {
    tensor *x;
    norm_layer layer;
    const float *gain, *bias;

    const kernel_set *kernels;
    float_rows values, y; /* y is dy in the backward pass */
} norm;

static void norm_rows(void *user, size_t first, size_t end) {
    const norm *op = user;
    size_t width = op->layer.gain->cols;
    for (size_t row = first; row < end; row++)
        for (size_t col = 0; col < op->x->cols; col += width)
            op->kernels->norm(float_row(op->values, row) + col, op->gain, op->bias, op->layer.epsilon,
                              op->layer.centre, float_row(op->y, row) + col, width);
}

static void norm_backward_rows(void *user, size_t first, size_t end) {
    const norm *op = user;
    size_t width = op->layer.gain->cols;
    for (size_t row = first; row < end; row++)
        for (size_t col = 0; col < op->x->cols; col += width)
            op->kernels->norm_backward(float_row(op->values, row) + col, op->gain, op->layer.epsilon,
                                       op->layer.centre, float_row(op->y, row) + col, width);
}

static void run(drover_context *ctx, norm *op, context_range_fn *rows) {
    op->values = tensor_input(ctx, op->x);
    if (!context_failed(ctx))
        context_for(ctx, op->x->rows, 2 * op->x->cols, rows, op);
}

static void norm_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    norm op = *(const norm *)saved;
    const parameter *gain = op.layer.gain;
    size_t width = gain->cols, runs = y->cols / width;
    tape_add_bias(ctx, op.layer.bias, (float_rows){dy, width}, y->rows * runs);
    if (gain->gradient) {
        /* d gain += dy * normalised x, which is the norm of x with dy for its gain. */
        float_rows x = tensor_input(ctx, op.x), term = {context_scratch(ctx, width, sizeof(float)), 0};
        for (size_t i = 0; term.data && i < y->rows * runs; i++) {
            op.kernels->norm(float_row(x, i / runs) + i % runs * width, dy + i * width, NULL,
                             op.layer.epsilon, op.layer.centre, term.data, width);
            tape_add_bias(ctx, gain, term, 1);
        }
    }
    op.y = (float_rows){dy, y->cols};
    run(ctx, &op, norm_backward_rows);
    tape_give(ctx, op.x, dy);
}

tensor *ops_norm(drover_context *ctx, tensor *x, const norm_layer *layer) {
    if (context_failed(ctx) || !layer->gain)
        return context_failed(ctx) ? tensor_failed(ctx) : x;
    assert(x->cols % layer->gain->cols == 0);
    norm op = {x, *layer, layer->gain->values, layer->bias ? layer->bias->values : NULL,
               .kernels = &ctx->kernels};
    float *gain = layer->from_one ? step_alloc(ctx, layer->gain->cols, sizeof *gain) : NULL;
    for (size_t i = 0; gain && i < layer->gain->cols; i++)
        gain[i] = 1 + op.gain[i];
    op.gain = gain ? gain : op.gain;
    tensor *y = tensor_new(ctx, x->dtype, x->rows, x->cols);
    if (tape_wants(ctx, x) || tape_trains(ctx, layer->gain) || tape_trains(ctx, layer->bias))
        tape_record(ctx, y, norm_backward, &op, sizeof op);
    op.y = tensor_output(ctx, y);
    run(ctx, &op, norm_rows);
    return tensor_commit(ctx, y, op.y);
}
