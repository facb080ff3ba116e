/* Ops whose every output depends on the same element of one or two inputs. */
#include "engine/ops/tape.h"

#include <assert.h>

_Static_assert((int)OPS_SIGMOID == (int)KERNEL_SIGMOID,
               "the two lists of activations are cast to each other");

/* What any of them saves, and what its loops over rows need. */
typedef struct {
    tensor *a, *b;
    kernel_activation activation;
    float factor;

    const kernel_set *kernels;
    size_t cols;
    float_rows a_values, b_values;
    float_rows y, b_grad; /* y is dy in the backward pass */
} elementwise;

/* Runs `rows` with the inputs as fp32. */
static void run(drover_context *ctx, elementwise op, context_range_fn *rows) {
    op.kernels = &ctx->kernels;
    op.cols = op.a->cols;
    op.a_values = tensor_input(ctx, op.a);
    if (op.b)
        op.b_values = tensor_input(ctx, op.b);
    if (!context_failed(ctx))
        context_for(ctx, op.a->rows, op.activation == KERNEL_IDENTITY ? op.cols : 4 * op.cols, rows, &op);
}

static tensor *forward(drover_context *ctx, elementwise op, drover_dtype dtype, context_range_fn *rows,
                       tape_backward_fn *backward) {
    if (context_failed(ctx))
        return tensor_failed(ctx);
    assert(!op.b || (op.a->rows == op.b->rows && op.a->cols == op.b->cols));
    tensor *y = tensor_new(ctx, dtype, op.a->rows, op.a->cols);
    if (tape_wants(ctx, op.a) || tape_wants(ctx, op.b))
        tape_record(ctx, y, backward, &op, sizeof op);
    op.y = tensor_output(ctx, y);
    run(ctx, op, rows);
    return tensor_commit(ctx, y, op.y);
}

/* ---- Casts ---- */

/* Taking the input widens it, and committing the result rounds it. */
static void copy_rows(void *user, size_t first, size_t end) {
    const elementwise *op = user;
    for (size_t row = first; row < end; row++)
        op->kernels->activate(KERNEL_IDENTITY, float_row(op->a_values, row), float_row(op->y, row), op->cols);
}

static void cast_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    (void)y;
    tape_give(ctx, ((const elementwise *)saved)->a, dy);
}

tensor *ops_cast(drover_context *ctx, tensor *x, drover_dtype dtype) {
    assert(dtype_is_floating(dtype));
    return dtype == x->dtype ? x : forward(ctx, (elementwise){.a = x}, dtype, copy_rows, cast_backward);
}

/* ---- The gate ---- */

static void gate_rows(void *user, size_t first, size_t end) {
    const elementwise *op = user;
    for (size_t row = first; row < end; row++) {
        float *y = float_row(op->y, row);
        op->kernels->activate(op->activation, float_row(op->a_values, row), y, op->cols);
        op->kernels->times(y, float_row(op->b_values, row), y, op->cols);
    }
}

static void gate_backward_rows(void *user, size_t first, size_t end) {
    const elementwise *op = user;
    for (size_t row = first; row < end; row++) {
        const float *gate = float_row(op->a_values, row);
        float *dy = float_row(op->y, row);
        float *up_grad = float_row(op->b_grad, row);
        op->kernels->activate(op->activation, gate, up_grad, op->cols);
        op->kernels->times(up_grad, dy, up_grad, op->cols);
        op->kernels->times(dy, float_row(op->b_values, row), dy, op->cols);
        op->kernels->activate_backward(op->activation, gate, dy, dy, op->cols);
    }
}

static void gate_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    elementwise op = *(const elementwise *)saved;
    op.y = (float_rows){dy, y->cols};
    op.b_grad = (float_rows){tape_buffer(ctx, y->rows, y->cols), y->cols};
    run(ctx, op, gate_backward_rows);
    tape_give(ctx, op.a, dy);
    tape_give(ctx, op.b, op.b_grad.data);
}

tensor *ops_gate(drover_context *ctx, tensor *gate, tensor *up, ops_activation activation) {
    elementwise op = {.a = gate, .b = up, .activation = (kernel_activation)activation};
    return forward(ctx, op, drover_dtype_promote(gate->dtype, up->dtype), gate_rows, gate_backward);
}

/* ---- Sums and multiples ---- */

static void add_rows(void *user, size_t first, size_t end) {
    const elementwise *op = user;
    for (size_t row = first; row < end; row++)
        op->kernels->add(float_row(op->a_values, row), float_row(op->b_values, row), float_row(op->y, row),
                         op->cols);
}

static void add_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    (void)y;
    const elementwise *op = saved;
    bool to_a = op->a->needs_grad;
    if (to_a)
        tape_add(ctx, op->b, dy);
    tape_give(ctx, to_a ? op->a : op->b, dy);
}

tensor *ops_add(drover_context *ctx, tensor *a, tensor *b) {
    return forward(ctx, (elementwise){.a = a, .b = b}, drover_dtype_promote(a->dtype, b->dtype), add_rows,
                   add_backward);
}

static void scale_rows(void *user, size_t first, size_t end) {
    const elementwise *op = user;
    for (size_t row = first; row < end; row++)
        op->kernels->scale(float_row(op->a_values, row), op->factor, float_row(op->y, row), op->cols);
}

static void scale_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    const elementwise *op = saved;
    ctx->kernels.scale(dy, op->factor, dy, y->rows * y->cols);
    tape_give(ctx, op->a, dy);
}

tensor *ops_scale(drover_context *ctx, tensor *x, float factor) {
    return forward(ctx, (elementwise){.a = x, .factor = factor}, x->dtype, scale_rows, scale_backward);
}
