#include "tests/engine/ops/cases.h"

#include "common/random.h"
#include "tests/support/test.h"

#include <stdlib.h>

void fill_random(float *values, size_t count, uint64_t key) {
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(2 * random_unit(random_at(key, i)) - 1);
}

drover_context *make_context(unsigned threads, const char *isa, drover_backend backend) {
    drover_context *ctx = NULL;
    ASSERT_OK(drover_context_create(&(drover_context_options){threads, backend, isa}, &ctx, &test_err));
    return ctx;
}

static tensor *leaf(case_inputs *in, size_t rows, size_t cols) {
    tensor *t = tensor_wrap(in->ctx, in->values + in->used, in->grads + in->used, rows, cols);
    in->used += rows * cols;
    in->input_ends[in->input_count++] = in->used;
    return t;
}

static drover_dtype activations(const case_inputs *in) {
    return drover_context_arithmetic(in->ctx, in->precision).activations;
}

static tensor *input(case_inputs *in, size_t rows, size_t cols) {
    return ops_cast(in->ctx, leaf(in, rows, cols), activations(in));
}

static parameter *keep(case_inputs *in, parameter p) {
    parameter *kept = step_alloc(in->ctx, 1, sizeof *kept);
    *kept = p;
    kept->activations = activations(in);
    return kept;
}

static parameter *trained(case_inputs *in, size_t rows, size_t cols) {
    tensor *t = leaf(in, rows, cols);
    return keep(in, (parameter){.rows = rows, .cols = cols, .values = t->data, .gradient = t->grad});
}

static const float *constants(case_inputs *in, size_t count, uint64_t key) {
    float *values = step_alloc(in->ctx, count, sizeof *values);
    fill_random(values, count, key);
    return values;
}

static parameter *fixed(case_inputs *in, size_t rows, size_t cols, uint64_t key) {
    return keep(in,
                (parameter){.rows = rows, .cols = cols, .values = (float *)constants(in, rows * cols, key)});
}

static linear_layer *frozen_layer(case_inputs *in, size_t out, size_t width, packed_role role) {
    if (!in->weight) {
        float *values = (float *)constants(in, out * width, 1);
        for (size_t i = 0; i < out * width; i++)
            values[i] *= 0.2F;
        ASSERT_OK(packed_create(out, width, in->precision, role, &in->weight, &test_err));
        packed_set_outputs(in->ctx, in->weight, 0, out, values);
    }
    linear_layer *layer = step_alloc(in->ctx, 1, sizeof *layer);
    *layer =
        (linear_layer){keep(in, (parameter){.rows = out, .cols = width, .packed = in->weight}), .site = 3};
    return layer;
}

static ops_dropout_args dropout_for(case_inputs *in, size_t rows, float rate) {
    uint64_t *keys = step_alloc(in->ctx, rows, sizeof *keys);
    for (size_t i = 0; i < rows; i++)
        keys[i] = random_at(5, i);
    return (ops_dropout_args){rate, keys, 3};
}

static ops_linear_args with_branch(case_inputs *in, size_t rows, linear_layer *layer, size_t rank,
                                   float rate) {
    parameter *a = trained(in, rank, layer->weight->cols);
    layer->trainable = (ops_lora){*a, *trained(in, layer->weight->rows, rank), 0.125F, rate};
    return (ops_linear_args){layer, .row_keys = dropout_for(in, rows, rate).row_keys};
}

static tensor *full_linear(case_inputs *in, int rows) {
    enum { WIDTH = 75, OUT = 149, FROZEN_RANK = 19 };
    linear_layer *layer = frozen_layer(in, OUT, WIDTH, PACKED_LAYER);
    layer->bias = fixed(in, 1, OUT, 2);
    layer->frozen = (ops_lora){*fixed(in, FROZEN_RANK, WIDTH, 3), *fixed(in, OUT, FROZEN_RANK, 4), 0.05F, 0};
    tensor *residual = input(in, (size_t)rows, OUT);
    ops_linear_args args = with_branch(in, (size_t)rows, layer, 4, 0.25F);
    args.activation = OPS_GELU_TANH;
    args.residual = residual;
    return ops_linear(in->ctx, input(in, (size_t)rows, WIDTH), &args);
}

/* Deeper than one part of a product, and its own residual. */
static tensor *deep_linear(case_inputs *in, int rows) {
    enum { WIDTH = 530 };
    tensor *x = input(in, (size_t)rows, WIDTH);
    return ops_linear(in->ctx, x,
                      &(ops_linear_args){frozen_layer(in, WIDTH, WIDTH, PACKED_LAYER), .residual = x});
}

/* The first layer of a model: nothing below it needs a gradient, unless the table trains. */
static tensor *tied_embedding(case_inputs *in, int trains) {
    static const int32_t ids[] = {3, 36, 0, 3, 17};
    linear_layer *layer = frozen_layer(in, 37, 24, PACKED_HEAD);
    if (trains)
        layer->weight = trained(in, 37, 24);
    ops_linear_args args = with_branch(in, ARRAY_COUNT(ids), layer, 8, 0);
    return ops_linear(in->ctx, ops_embedding(in->ctx, layer->weight, ids, ARRAY_COUNT(ids)), &args);
}

static tensor *dense(case_inputs *in, int out) {
    tensor *x = input(in, 29, 83);
    parameter *weight = trained(in, (size_t)out, 83);
    return ops_dense(in->ctx, x, weight, trained(in, 1, (size_t)out));
}

static tensor *activation(case_inputs *in, int kind) {
    /* Wide enough for every branch of a function; ReLU gets few values, so that none is near its corner. */
    size_t rows = kind == OPS_RELU ? 1 : 130;
    tensor *x = ops_scale(in->ctx, input(in, rows, 37), 4);
    return ops_gate(in->ctx, x, input(in, rows, 37), (ops_activation)kind);
}

static tensor *gate_of_views(case_inputs *in, int kind) {
    tensor *both = ops_scale(in->ctx, input(in, 90, 102), 2);
    tensor *gate = tensor_columns(in->ctx, both, 0, 51);
    return ops_gate(in->ctx, gate, tensor_columns(in->ctx, both, 51, 51), (ops_activation)kind);
}

static tensor *rows_used_twice(case_inputs *in, int unused) {
    (void)unused;
    static const uint32_t rows[] = {4, 0, 4, 8};
    ops_dropout_args dropout = dropout_for(in, 9, 0.5F);
    tensor *x = ops_dropout(in->ctx, input(in, 9, 21), &dropout);
    tensor *chosen = ops_select_rows(in->ctx, x, rows, ARRAY_COUNT(rows));
    return ops_add(in->ctx, ops_add(in->ctx, chosen, chosen), tensor_rows(in->ctx, x, 2, 4));
}

static tensor *norm(case_inputs *in, int width) {
    tensor *x = input(in, 110, 78);
    norm_layer layer = {trained(in, 1, width ? (size_t)width : 78), NULL, 1e-5F, .centre = width == 0};
    layer.bias = layer.centre ? trained(in, 1, 78) : NULL;
    return ops_norm(in->ctx, x, &layer);
}

/* Two packed sequences, with grouped heads and rotated queries. */
static tensor *packed_attention(case_inputs *in, int size) {
    enum { ROWS = 60 };
    static const ops_span spans[] = {{0, 7}, {7, 53}};
    static const ops_sequence sequences[] = {{{0, 7}, &spans[0], 1}, {{7, 53}, &spans[1], 1}};
    size_t head = (size_t)size;
    uint32_t *positions = step_alloc(in->ctx, ROWS, sizeof *positions);
    for (uint32_t i = 0; i < ROWS; i++)
        positions[i] = i < 7 ? i : i - 7;
    tensor *angles =
        ops_rope_angles(in->ctx, &(rope_table){6, constants(in, 3, 8), .scale = 1.1F}, positions, NULL, ROWS);
    tensor *q = ops_rope(in->ctx, input(in, ROWS, 4 * head), angles, head);
    tensor *k = input(in, ROWS, 2 * head);
    return ops_attention(
        in->ctx, q, k, input(in, ROWS, 2 * head),
        &(ops_attention_args){4, 2, 0.7F, sequences, 2, positions, .window = size > 16 ? 9 : 0});
}

/* A few queries over keys that share a prefix: causal, or as cross-attention. */
static tensor *shared_attention(case_inputs *in, int causal) {
    static const ops_span spans[] = {{10, 30}, {0, 10}, {10, 30}, {40, 5}};
    static const ops_sequence sequences[] = {{{0, 2}, spans, 2}, {{2, 0}, spans, 1}, {{2, 3}, spans + 2, 2}};
    static const uint32_t positions[] = {12, 39, 30, 31, 34};
    tensor *q = input(in, 5, 96);
    tensor *kv = input(in, 45, 192);
    tensor *k = tensor_columns(in->ctx, kv, 0, 96);
    return ops_attention(
        in->ctx, q, k, tensor_columns(in->ctx, kv, 96, 96),
        &(ops_attention_args){3, 3, 0.5F, sequences, 3, .positions = causal ? positions : NULL});
}

/* A row behind a long shared prefix. The backward pass takes several waves, and fewer on more threads. */
static tensor *long_attention(case_inputs *in, int unused) {
    (void)unused;
    enum { ROWS = 1060, HEAD = 2 };
    static const ops_span spans[] = {{0, 1030}, {0, 270}, {1030, 30}};
    static const ops_sequence sequences[] = {{{0, 1030}, spans, 1}, {{1030, 30}, spans + 1, 2}};
    uint32_t *positions = step_alloc(in->ctx, ROWS, sizeof *positions);
    for (uint32_t i = 0; i < ROWS; i++)
        positions[i] = i < 1030 ? i : i - 760;
    tensor *q = input(in, ROWS, 2 * HEAD), *k = input(in, ROWS, HEAD);
    return ops_attention(in->ctx, q, k, input(in, ROWS, HEAD),
                         &(ops_attention_args){2, 1, 0.7F, sequences, 2, .positions = positions});
}

/* As in decoding, where threads share one query's keys, and then its columns. */
static tensor *lone_query(case_inputs *in, int unused) {
    (void)unused;
    static const ops_span spans[] = {{100, 50}, {3, 97}};
    static const ops_sequence sequence = {{0, 1}, spans, 2};
    tensor *q = input(in, 1, 2 * 60), *k = input(in, 150, 60);
    return ops_attention(in->ctx, q, k, input(in, 150, 60),
                         &(ops_attention_args){2, 1, 0.2F, &sequence, 1, .positions = NULL});
}

/* Both ways within a window, with a term for each of five buckets of distance. */
static tensor *relative_attention(case_inputs *in, int unused) {
    (void)unused;
    static const ops_span span = {0, 6};
    static const ops_sequence sequence = {{0, 6}, &span, 1};
    static const uint32_t positions[] = {0, 1, 2, 3, 4, 5}, buckets[] = {1, 1, 1, 1, 2, 3, 4, 5, 5, 5, 5};
    tensor *q = input(in, 6, 10), *k = input(in, 6, 10), *table = input(in, 5, 10);
    ops_attention_args args = {
        2, 2, 0.5F, &sequence, 1, positions, true, 4, .buckets = buckets + 5, .first_bucket = 1};
    args.by_query = ops_head_products(in->ctx, q, table, 2);
    args.by_key = ops_head_products(in->ctx, k, table, 2);
    return ops_attention(in->ctx, q, k, input(in, 6, 10), &args);
}

static tensor *loss(case_inputs *in, int fused) {
    enum { ROWS = 101, CLASSES = 53, WIDTH = 20 };
    int32_t *targets = step_alloc(in->ctx, ROWS, sizeof *targets);
    for (int32_t i = 0; i < ROWS; i++)
        targets[i] = i * 7 % (CLASSES + 1) - 1;
    tensor *losses = tensor_new(in->ctx, DROVER_DTYPE_FP32, ROWS, 1);
    if (fused) {
        ops_linear_args head = with_branch(in, ROWS, frozen_layer(in, CLASSES, WIDTH, PACKED_HEAD), 2, 0.25F);
        tensor *x = ops_scale(in->ctx, input(in, ROWS, WIDTH), 2);
        ops_linear_cross_entropy(in->ctx, x, &head, targets, 1, losses->data);
    } else {
        ops_cross_entropy(in->ctx, input(in, ROWS, CLASSES), targets, 1, losses->data);
    }
    return losses;
}

const op_case op_cases[OP_CASE_COUNT] = {
    {"linear of one row", full_linear, 1},
    {"linear of 47 rows", full_linear, 47},
    {"deep linear", deep_linear, 7},
    {"tied embedding", tied_embedding, 0},
    {"tied embedding that trains", tied_embedding, 1},
    {"narrow dense", dense, 3},
    {"wide dense", dense, 130},
    {"gelu (tanh)", activation, OPS_GELU_TANH},
    {"gelu (erf)", activation, OPS_GELU_ERF},
    {"silu", activation, OPS_SILU},
    {"tanh", activation, OPS_TANH},
    {"relu", activation, OPS_RELU},
    {"sigmoid", activation, OPS_SIGMOID},
    {"silu gate", gate_of_views, OPS_SILU},
    {"product", gate_of_views, OPS_IDENTITY},
    {"rows used twice", rows_used_twice, 0},
    {"layer norm", norm, 0},
    {"rms norm", norm, 78},
    {"rms norm by head", norm, 26},
    {"attention, heads of 6", packed_attention, 6},
    {"attention, heads of 16", packed_attention, 16},
    {"attention with a window", packed_attention, 18},
    {"attention with relative positions", relative_attention, 0},
    {"causal attention with a shared prefix", shared_attention, 1},
    {"attention in waves", long_attention, 0},
    {"attention of one query", lone_query, 0},
    {"cross-attention", shared_attention, 0},
    {"cross-entropy", loss, 0},
    {"fused cross-entropy", loss, 1},
};
