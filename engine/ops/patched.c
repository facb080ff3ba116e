/* The product with a patched lm_head: that with what is under the patch, in which the patch's columns are
 * replaced. */
#include "engine/ops/tape.h"

#include <string.h>

typedef struct {
    tensor *under, *own; /* [rows, the height under the patch] and [rows, the patch's rows] */
    const int32_t *ids;
    float_rows under_values, own_values, y;
} patched;

static void join_rows(void *user, size_t first, size_t end) {
    const patched *op = user;
    for (size_t row = first; row < end; row++) {
        float *y =
            memcpy(float_row(op->y, row), float_row(op->under_values, row), op->under->cols * sizeof *y);
        for (size_t i = 0; i < op->own->cols; i++)
            y[op->ids[i]] = float_row(op->own_values, row)[i];
    }
}

static void patched_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    const patched *op = saved;
    size_t count = op->own->cols, width = op->under->cols;
    float *own = tape_buffer(ctx, y->rows, count);
    if (!own)
        return;
    for (size_t row = 0; row < y->rows; row++) {
        float *line = dy + row * y->cols;
        for (size_t i = 0; i < count; i++) {
            own[row * count + i] = line[op->ids[i]];
            line[op->ids[i]] = 0;
        }
        memmove(dy + row * width, line, width * sizeof *dy);
    }
    tape_give(ctx, op->own, own);
    tape_give(ctx, op->under, dy);
}

tensor *ops_patched_linear(drover_context *ctx, tensor *x, const parameter *patch) {
    parameter *own = step_alloc(ctx, 1, sizeof *own);
    if (!own)
        return tensor_failed(ctx);
    *own = *patch;
    own->under = NULL;
    patched op = {.under = ops_dense(ctx, x, patch->under, NULL), .ids = patch->ids};
    op.own = ops_dense(ctx, x, own, NULL);
    tensor *y = tensor_new(ctx, op.own->dtype, x->rows, parameter_height(patch));
    if (tape_wants(ctx, op.under) || tape_wants(ctx, op.own))
        tape_record(ctx, y, patched_backward, &op, sizeof op);
    op.under_values = tensor_input(ctx, op.under);
    op.own_values = tensor_input(ctx, op.own);
    op.y = tensor_output(ctx, y);
    if (!context_failed(ctx))
        context_for(ctx, y->rows, y->cols, join_rows, &op);
    return tensor_commit(ctx, y, op.y);
}
