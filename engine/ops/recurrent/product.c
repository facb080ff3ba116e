/* Products that one weight takes part in at every time step. */
#include "engine/ops/nets.h"
#include "engine/ops/tape.h"
#include "engine/tensor/matmul/matmul.h"

#include <assert.h>
#include <string.h>

struct recurrent_weight {
    const parameter *weight, *bias;
    matrix_view forward, backward; /* W' and W; the second is prepared when it is first needed */
    float_rows inputs;             /* of all the products so far, rounded */
    size_t used;
    /* Has no values. It is on the tape before any product, and its gradient collects theirs. */
    tensor results;
};

static void weight_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    const recurrent_weight *w = *(recurrent_weight *const *)saved;
    float_rows results = {dy, y->cols};
    tape_add_weight(ctx, w->weight, results, w->inputs, w->used, DROVER_DTYPE_FP32); /* both are rounded */
    tape_add_bias(ctx, w->bias, results, w->used);
    tape_release(ctx, dy, y->rows, y->cols);
}

/* An odd number of lines keeps a tile's rows in different cache sets. */
static size_t spread(size_t cols) {
    return kernel_round_up(cols, KERNEL_PANEL) | KERNEL_PANEL;
}

recurrent_weight *nets_recurrent_weight(drover_context *ctx, const parameter *weight, const parameter *bias,
                                        size_t rows) {
    recurrent_weight *w = step_alloc(ctx, 1, sizeof *w);
    if (!w)
        return NULL;
    assert(weight->values && (!bias || bias->cols == weight->rows));
    size_t in = weight->cols, out = weight->rows;
    *w = (recurrent_weight){weight, bias,
                            .results = {.rows = rows, .cols = spread(out), .stride = spread(out)}};
    w->inputs = (float_rows){step_alloc(ctx, rows, spread(in) * sizeof(float)), spread(in)};
    w->forward = matrix_prepare(ctx, step_alloc, in, out);
    matrix_fill(ctx, w->forward, matrix_transposed(weight->values, in), in, out, weight->rounding);
    if (ctx->recording)
        tape_record(ctx, &w->results, weight_backward, &w, sizeof w);
    return context_failed(ctx) ? NULL : w;
}

typedef struct {
    recurrent_weight *w;
    tensor *a, *b, *addend;
    size_t first; /* its rows among the weight's */
} step_product;

static void add_columns(drover_context *ctx, tensor *t, float_rows from, size_t col) {
    if (!tape_wants(ctx, t))
        return;
    float_rows to = tape_grad(ctx, t);
    for (size_t row = 0; row < t->rows && !context_failed(ctx); row++)
        ctx->kernels.add(float_row(to, row), float_row(from, row) + col, float_row(to, row), t->cols);
}

static void product_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    const step_product *op = saved;
    recurrent_weight *w = op->w;
    size_t in = w->weight->cols;
    if (!w->backward.data) {
        w->backward = matrix_prepare(ctx, step_alloc, y->cols, in);
        matrix_fill(ctx, w->backward, matrix_plain(w->weight->values, in), y->cols, in, w->weight->rounding);
    }
    float_rows kept = tape_grad(ctx, &w->results);
    float_rows dx = {context_scratch(ctx, y->rows, spread(in) * sizeof(float)), spread(in)};
    if (context_failed(ctx))
        return;
    kept.data = float_row(kept, op->first);
    for (size_t row = 0; row < y->rows; row++)
        round_to_dtype(&ctx->kernels, w->weight->rounding, dy + row * y->cols, float_row(kept, row), y->cols);
    matmul(ctx, &(matmul_args){y->rows, in, y->cols, matrix_plain(kept.data, kept.stride), .b = w->backward,
                               .c = dx});
    add_columns(ctx, op->a, dx, 0);
    add_columns(ctx, op->b, dx, op->a->cols);
    tape_add(ctx, op->addend, dy);
    tape_release(ctx, dy, y->rows, y->cols);
}

static void keep_input(drover_context *ctx, const step_product *op, const tensor *t, size_t col) {
    float_rows values = tensor_input(ctx, t);
    for (size_t row = 0; row < t->rows && !context_failed(ctx); row++)
        round_to_dtype(&ctx->kernels, op->w->weight->rounding, float_row(values, row),
                       float_row(op->w->inputs, op->first + row) + col, t->cols);
}

/* Sets `out` to what the product is added to. False if there is nothing. */
static bool start_sums(drover_context *ctx, const step_product *op, float_rows out) {
    const float *bias = op->w->bias ? op->w->bias->values : NULL;
    float_rows addend = op->addend ? tensor_input(ctx, op->addend) : (float_rows){0};
    size_t cols = op->w->weight->rows;
    for (size_t row = 0; row < op->a->rows && !context_failed(ctx); row++)
        if (bias && addend.data)
            ctx->kernels.add(float_row(addend, row), bias, float_row(out, row), cols);
        else if (bias || addend.data)
            memcpy(float_row(out, row), bias ? bias : float_row(addend, row), cols * sizeof(float));
    return bias || addend.data;
}

tensor *nets_recurrent_product(drover_context *ctx, recurrent_weight *w, tensor *a, tensor *b,
                               tensor *addend) {
    if (context_failed(ctx))
        return tensor_failed(ctx);
    assert(a->cols + (b ? b->cols : 0) == w->weight->cols && w->used + a->rows <= w->results.rows);
    assert((!b || b->rows == a->rows) &&
           (!addend || (addend->rows == a->rows && addend->cols == w->weight->rows)));
    step_product op = {w, a, b, addend, w->used};
    w->used += a->rows;
    tensor *y = tensor_new(ctx, a->dtype, a->rows, w->weight->rows);
    if (ctx->recording)
        tape_record(ctx, y, product_backward, &op, sizeof op);
    keep_input(ctx, &op, a, 0);
    if (b)
        keep_input(ctx, &op, b, a->cols);
    float_rows out = tensor_output(ctx, y);
    bool started = start_sums(ctx, &op, out);
    matrix_view inputs = matrix_plain(float_row(w->inputs, op.first), w->inputs.stride);
    matmul(ctx, &(matmul_args){a->rows, y->cols, w->weight->cols, inputs, .b = w->forward, .c = out,
                               .accumulate = started});
    return tensor_commit(ctx, y, out);
}
