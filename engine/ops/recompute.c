/* Gradient checkpointing: a part of the graph keeps only its input, and is run again for the backward pass.
 */
#include "engine/ops/tape.h"

#include <assert.h>
#include <string.h>

typedef struct {
    tensor *x;
    ops_part_fn *part;
    const void *args;
} recomputed;

/* On a tape of its own, and from a copy of x that has a gradient of its own. */
static tensor *run_alone(drover_context *ctx, const recomputed *op, tensor *input) {
    *input = *op->x;
    input->grad = NULL;
    ctx->tape = (tape_state){0};
    return op->part(op->args, input);
}

static void recomputed_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    const recomputed *op = saved;
    tensor *x = op->x, input;
    float *dx = x->needs_grad ? tape_buffer(ctx, x->rows, x->cols) : NULL;
    tape_state outer = ctx->tape;
    step_mark mark = step_get_mark(ctx);
    tape_give(ctx, run_alone(ctx, op, &input), dy);
    ops_backward(ctx);
    bool flows = dx && input.grad && !context_failed(ctx);
    if (flows)
        memcpy(dx, input.grad, x->rows * x->cols * sizeof *dx);
    stack_release(&ctx->step, mark);
    ctx->tape = outer;
    tape_release(ctx, dy, y->rows, y->cols);
    if (flows)
        tape_give(ctx, x, dx);
}

tensor *ops_recompute(drover_context *ctx, tensor *x, ops_part_fn *part, const void *args, size_t size) {
    if (!ctx->recording || context_failed(ctx))
        return part(args, x);
    assert(!x->base);
    void *kept = step_alloc(ctx, 1, size);
    if (!kept)
        return tensor_failed(ctx);
    recomputed op = {x, part, memcpy(kept, args, size)};
    tape_state outer = ctx->tape;
    step_mark mark = step_get_mark(ctx);
    /* It records both times, since only then is dropout on. */
    tensor input, *y = run_alone(ctx, &op, &input);
    bool trains = y->needs_grad;
    ctx->tape = outer;
    ctx->recording = false;
    y = step_keep(ctx, mark, y);
    ctx->recording = true;
    if (trains)
        tape_record(ctx, y, recomputed_backward, &op, sizeof op);
    return y;
}
