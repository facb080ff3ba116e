/* Attention with one query a sentence, whose keys are its values too. A query is too little to make a matrix
 * product of, so this works on the keys where they lie. */
#include "engine/ops/nets.h"
#include "engine/ops/tape.h"

#include <assert.h>
#include <string.h>

typedef struct {
    tensor *queries, *keys;
    const ops_span *spans;
    float_rows weights; /* the softmax of each query */

    const kernel_set *kernels;
    float_rows query_values, key_values;
    float_rows y, weight_grad, query_grad, key_grad; /* y is dy in the backward pass */
} attending;

static void add_multiple(float *restrict to, float factor, const float *restrict from, size_t n) {
    for (size_t i = 0; i < n; i++)
        to[i] += factor * from[i];
}

static void score(const attending *op, const float *vector, ops_span span, float *scores) {
    memset(scores, 0, op->weights.stride * sizeof *scores);
    for (size_t i = 0; i < span.count; i++)
        scores[i] = op->kernels->dot(vector, float_row(op->key_values, span.first + i), op->keys->cols);
}

static void mix(const attending *op, const float *weights, ops_span span, float *sum) {
    memset(sum, 0, op->keys->cols * sizeof *sum);
    for (size_t i = 0; i < span.count; i++)
        add_multiple(sum, weights[i], float_row(op->key_values, span.first + i), op->keys->cols);
}

static void attend_rows(void *user, size_t first, size_t end) {
    const attending *op = user;
    for (size_t row = first; row < end; row++) {
        float *weights = float_row(op->weights, row);
        score(op, float_row(op->query_values, row), op->spans[row], weights);
        op->kernels->softmax(weights, op->spans[row].count, op->weights.stride, 1);
        mix(op, weights, op->spans[row], float_row(op->y, row));
    }
}

static void attend_backward_rows(void *user, size_t first, size_t end) {
    const attending *op = user;
    for (size_t row = first; row < end; row++) {
        ops_span span = op->spans[row];
        const float *dy = float_row(op->y, row), *weights = float_row(op->weights, row);
        float *scores = float_row(op->weight_grad, row);
        score(op, dy, span, scores);
        op->kernels->softmax_backward(weights, scores, op->weights.stride, 1);
        mix(op, scores, span, float_row(op->query_grad, row));
        for (size_t i = 0; op->key_grad.data && i < span.count; i++) {
            float *key = float_row(op->key_grad, span.first + i);
            add_multiple(key, weights[i], dy, op->keys->cols);
            add_multiple(key, scores[i], float_row(op->query_values, row), op->keys->cols);
        }
    }
}

static void run(drover_context *ctx, attending *op, context_range_fn *rows) {
    op->query_values = tensor_input(ctx, op->queries);
    op->key_values = tensor_input(ctx, op->keys);
    if (!context_failed(ctx))
        context_for(ctx, op->queries->rows, op->weights.stride * op->keys->cols, rows, op);
}

static void attend_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    attending op = *(const attending *)saved;
    op.y = (float_rows){dy, y->cols};
    op.weight_grad = op.weights;
    op.weight_grad.data = context_scratch(ctx, y->rows, op.weights.stride * sizeof(float));
    op.query_grad = (float_rows){tape_buffer(ctx, y->rows, y->cols), y->cols};
    if (op.keys->needs_grad)
        op.key_grad = tape_grad(ctx, op.keys);
    run(ctx, &op, attend_backward_rows);
    tape_give(ctx, op.queries, op.query_grad.data);
    tape_release(ctx, dy, y->rows, y->cols);
}

tensor *nets_attend(drover_context *ctx, tensor *queries, tensor *keys, const ops_span *spans) {
    if (context_failed(ctx))
        return tensor_failed(ctx);
    assert(queries->cols == keys->cols);
    size_t longest = 0;
    for (size_t row = 0; row < queries->rows; row++) {
        assert(spans[row].count > 0 && spans[row].first + spans[row].count <= keys->rows);
        longest = spans[row].count > longest ? spans[row].count : longest;
    }
    attending op = {.queries = queries, .keys = keys, .spans = spans, .kernels = &ctx->kernels};
    op.weights.stride = kernel_round_up(longest, KERNEL_LANES);
    op.weights.data = step_alloc(ctx, queries->rows, op.weights.stride * sizeof(float));
    tensor *y = tensor_new(ctx, queries->dtype, queries->rows, queries->cols);
    if (tape_wants(ctx, queries) || tape_wants(ctx, keys))
        tape_record(ctx, y, attend_backward, &op, sizeof op);
    op.y = tensor_output(ctx, y);
    run(ctx, &op, attend_rows);
    return tensor_commit(ctx, y, op.y);
}
