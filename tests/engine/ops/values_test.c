/* What the ops compute, against their definitions in double precision. */
#include "tests/engine/ops/cases.h"

#include "engine/ops/optimizer.h"
#include "engine/ops/tape.h"
#include "tests/support/test.h"

#include <math.h>
#include <string.h>

static drover_context *ctx;

static void begin(bool record) {
    ctx = make_context(2, NULL, DROVER_BACKEND_NATIVE);
    step_begin(ctx, record);
}

static void end(void) {
    ASSERT_OK(step_status(ctx, &test_err));
    drover_context_free(ctx);
}

static tensor *random_tensor(size_t rows, size_t cols, uint64_t key) {
    tensor *t = tensor_new(ctx, DROVER_DTYPE_FP32, rows, cols);
    fill_random(t->data, rows * cols, key);
    return t;
}

static double at(const tensor *t, size_t row, size_t col) {
    return ((const float *)t->data)[row * t->stride + col];
}

static void assert_near(double actual, double expected, double tolerance) {
    if (!(fabs(actual - expected) <= tolerance))
        ck_abort_msg("%.9g is not within %g of %.9g", actual, tolerance, expected);
}

static double row_dot(const tensor *a, size_t i, const tensor *b, size_t j) {
    double sum = 0;
    for (size_t k = 0; k < a->cols; k++)
        sum += at(a, i, k) * at(b, j, k);
    return sum;
}

static parameter weight_of(const tensor *t) {
    return (parameter){.rows = t->rows, .cols = t->cols, .values = t->data};
}

TEST(linear_adds_both_branches_then_the_bias_activation_and_residual) {
    begin(false);
    tensor *x = random_tensor(9, 70, 1);
    tensor *w = random_tensor(81, 70, 2);
    tensor *a = random_tensor(3, 70, 3);
    tensor *b = random_tensor(81, 3, 4);
    tensor *bias = random_tensor(1, 81, 5);
    packed *weight = NULL;
    ASSERT_OK(packed_create(81, 70, DROVER_PRECISION_FP32, PACKED_LAYER, &weight, &test_err));
    packed_set_outputs(ctx, weight, 0, 81, w->data);
    parameter frozen = {.rows = 81, .cols = 70, .packed = weight}, values = weight_of(w),
              offset = weight_of(bias);
    /* Dropout is off, because the step does not record. */
    linear_layer layer = {&frozen,
                          &offset,
                          {weight_of(a), weight_of(b), 0.5F, 0},
                          {weight_of(a), weight_of(b), -0.125F, 0.5F},
                          0};
    ops_linear_args args = {&layer, NULL, OPS_RELU, random_tensor(9, 81, 6)};
    tensor *y = ops_linear(ctx, x, &args);
    tensor *plain = ops_dense(ctx, x, &values, &offset);
    for (size_t i = 0; i < 9; i++) {
        for (size_t j = 0; j < 81; j++) {
            double sum = row_dot(x, i, w, j) + at(bias, 0, j);
            assert_near(at(plain, i, j), sum, 1e-5);
            for (size_t r = 0; r < 3; r++)
                sum += 0.375 * row_dot(x, i, a, r) * at(b, j, r);
            assert_near(at(y, i, j), fmax(sum, 0) + at(args.residual, i, j), 1e-5);
        }
    }
    packed_free(weight);
    end();
}

TEST(norms_match_their_definitions) {
    begin(false);
    tensor *x = random_tensor(1, 38, 1);
    tensor *gain = random_tensor(2, 38, 2);
    parameter whole = weight_of(tensor_rows(ctx, gain, 0, 1)), bias = weight_of(tensor_rows(ctx, gain, 1, 1));
    parameter half = {.rows = 1, .cols = 19, .values = gain->data};
    tensor *layer = ops_norm(ctx, x, &(norm_layer){&whole, &bias, 0.01F, .centre = true});
    tensor *rms = ops_norm(ctx, x, &(norm_layer){&half, .epsilon = 0.01F});
    double mean = 0;
    for (size_t i = 0; i < 38; i++)
        mean += at(x, 0, i) / 38;
    double deviation = sqrt(row_dot(x, 0, x, 0) / 38 - mean * mean + 0.01);
    for (size_t i = 0; i < 38; i++) {
        tensor *head = tensor_columns(ctx, x, i / 19 * 19, 19);
        assert_near(at(layer, 0, i), (at(x, 0, i) - mean) / deviation * at(gain, 0, i) + at(gain, 1, i),
                    1e-6);
        assert_near(at(rms, 0, i),
                    at(x, 0, i) / sqrt(row_dot(head, 0, head, 0) / 19 + 0.01) * at(gain, 0, i % 19), 1e-6);
    }
    end();
}

TEST(rope_turns_each_pair_by_its_angle) {
    begin(false);
    static const float frequencies[] = {1, 0.125F};
    tensor *x = random_tensor(1, 8, 1);
    tensor *y = ops_rope(
        ctx, x, ops_rope_angles(ctx, &(rope_table){4, frequencies, .scale = 1}, (uint32_t[]){30001}, NULL, 1),
        4);
    for (size_t head = 0; head < 8; head += 4) {
        for (size_t i = 0; i < 2; i++) {
            double angle = 30001.0 * frequencies[i];
            double low = at(x, 0, head + i);
            double high = at(x, 0, head + i + 2);
            assert_near(at(y, 0, head + i), low * cos(angle) - high * sin(angle), 2e-7);
            assert_near(at(y, 0, head + i + 2), high * cos(angle) + low * sin(angle), 2e-7);
        }
    }
    end();
}

enum { LENGTH = 53, HEAD = 16 };

/* One causal sequence; four query heads share two key heads. */
static tensor *attend_whole(tensor *q, tensor *k, tensor *v) {
    uint32_t positions[LENGTH];
    for (uint32_t i = 0; i < LENGTH; i++)
        positions[i] = i;
    ops_span all = {0, LENGTH};
    return ops_attention(
        ctx, q, k, v,
        &(ops_attention_args){4, 2, 0.6F, &(ops_sequence){all, &all, 1}, 1, .positions = positions});
}

TEST(attention_matches_its_definition) {
    begin(false);
    tensor *q = random_tensor(LENGTH, 4 * HEAD, 1);
    tensor *k = random_tensor(LENGTH, 2 * HEAD, 2);
    tensor *v = random_tensor(LENGTH, 2 * HEAD, 3);
    tensor *y = attend_whole(q, k, v);
    for (size_t col = 0; col < 4 * HEAD; col += 3) {
        size_t head = col / HEAD;
        tensor *queries = tensor_columns(ctx, q, head * HEAD, HEAD);
        tensor *keys = tensor_columns(ctx, k, head / 2 * HEAD, HEAD);
        for (size_t row = 0; row < LENGTH; row++) {
            double total = 0;
            double mixed = 0;
            for (size_t key = 0; key <= row; key++) {
                double weight = exp(0.6 * row_dot(queries, row, keys, key));
                total += weight;
                mixed += weight * at(v, key, head / 2 * HEAD + col % HEAD);
            }
            assert_near(at(y, row, col), mixed / total, 1e-6);
        }
    }
    end();
}

TEST(a_query_has_the_same_bytes_in_a_prompt_and_out_of_a_cache) {
    begin(false);
    tensor *q = random_tensor(LENGTH, 4 * HEAD, 1);
    tensor *k = random_tensor(LENGTH, 2 * HEAD, 2);
    tensor *v = random_tensor(LENGTH, 2 * HEAD, 3);
    tensor *whole = attend_whole(q, k, v);
    const ops_cache *cache = ops_new_cache(ctx, 2, HEAD, 100);
    const ops_span spans[] = {{70, 20}, {0, 60}};
    for (uint32_t i = 0; i < LENGTH; i++) {
        uint32_t slot = i < 20 ? 70 + i : i - 20;
        ops_attention_args args = {4, 2,  0.6F,           &(ops_sequence){{0, 1}, spans, 2},
                                   1, &i, .cache = cache, &slot};
        tensor *y = ops_attention(ctx, tensor_rows(ctx, q, i, 1), tensor_rows(ctx, k, i, 1),
                                  tensor_rows(ctx, v, i, 1), &args);
        ck_assert_mem_eq(y->data, (float *)whole->data + i * 4 * HEAD, 4 * HEAD * sizeof(float));
    }
    end();
}

TEST(fp16_attention_survives_scores_beyond_fp16) {
    begin(false);
    float forties[2 * 64];
    for (size_t i = 0; i < ARRAY_COUNT(forties); i++)
        forties[i] = 40;
    tensor *x = ops_cast(ctx, tensor_wrap(ctx, forties, NULL, 2, 64), DROVER_DTYPE_FP16);
    ops_span all = {0, 2};
    tensor *y = ops_attention(
        ctx, x, x, x, &(ops_attention_args){1, 1, 1, &(ops_sequence){all, &all, 1}, 1, .positions = NULL});
    float out[2 * 64];
    tensor_read(ctx, y, out);
    ck_assert_int_eq(y->dtype, DROVER_DTYPE_FP16);
    ck_assert_mem_eq(out, forties, sizeof out);
    end();
}

TEST(cross_entropy_is_stable_and_passes_nan_on) {
    begin(false);
    const float logits[4][3] = {{1000, 1001, 999}, {0, 0, 0}, {0, NAN, 0}, {5, -INFINITY, 5}};
    float losses[4];
    ops_cross_entropy(ctx, tensor_wrap(ctx, logits[0], NULL, 4, 3), (int32_t[]){0, -1, 0, 2}, 1, losses);
    double expected = log(1 + exp(1) + exp(-1));
    assert_near(losses[0], expected, 3e-7);
    ck_assert(losses[1] == 0 && isnan(losses[2]));
    assert_near(losses[3], log(2), 1e-7);
    float log_probs[3];
    ops_log_softmax(logits[0], 3, log_probs);
    assert_near(log_probs[2], -expected - 1, 3e-7);
    end();
}

TEST(dropout_follows_its_rate_and_its_keys) {
    enum { WIDTH = 20000 };
    begin(true);
    tensor *x = random_tensor(3, WIDTH, 1);
    const uint64_t keys[] = {7, 8, 7};
    tensor *y = ops_dropout(ctx, x, &(ops_dropout_args){0.25F, keys, 0});
    tensor *elsewhere = ops_dropout(ctx, x, &(ops_dropout_args){0.25F, keys, 1});
    double dropped = 0, next_row = 0, next_site = 0, next_column = 0;
    for (size_t i = 0; i < WIDTH; i++) {
        bool gone = at(y, 0, i) == 0;
        assert_near(at(y, 2, i), gone ? 0 : at(x, 2, i) / 0.75, 2e-7);
        dropped += gone;
        next_row += gone && at(y, 1, i) == 0;
        next_site += gone && at(elsewhere, 0, i) == 0;
        next_column += gone && at(y, 0, (i + 1) % WIDTH) == 0;
    }
    /* Four standard deviations. */
    assert_near(dropped / WIDTH, 0.25, 0.013);
    assert_near(next_row / WIDTH, 0.0625, 0.007);
    assert_near(next_site / WIDTH, 0.0625, 0.007);
    assert_near(next_column / WIDTH, 0.0625, 0.008);
    end();
}

TEST(adamw_matches_its_definition) {
    begin(false);
    float value = 0.5F;
    optimizer o;
    ck_assert(optimizer_init(&o, &(parameter_set){.values = &value, .count = 1, .decayed_count = 1}));
    double expected = 0.5, m = 0, v = 0;
    for (int step = 1; step <= 20; step++) {
        float grad = *o.gradient = (float)sin(step);
        optimizer_update(ctx, &o, (optimizer_args){0.01, 0.1, .loss_scale = 2});
        m = 0.9 * m + 0.1 * (0.5 * grad);
        v = 0.999 * v + 0.001 * pow(0.5 * grad, 2);
        expected = expected * (1 - 0.01 * 0.1) -
                   0.01 * m / (1 - pow(0.9, step)) / (sqrt(v / (1 - pow(0.999, step))) + 1e-8);
        assert_near(value, expected, 1e-6);
    }
    optimizer_free(&o);
    end();
}

TEST(argmax_takes_the_first_best_and_refuses_what_is_not_finite) {
    static float values[1500];
    values[700] = values[1400] = 3;
    ck_assert_int_eq(ops_argmax(values, 1500), 700);
    ck_assert_double_eq(ops_sum_squares(values, 1500), 18);
    values[1499] = -INFINITY;
    ck_assert_int_eq(ops_argmax(values, 1500), -1);
    values[1499] = NAN;
    ck_assert_int_eq(ops_argmax(values, 1500), -1);
    ck_assert(isnan(ops_sum_squares(values, 1500)));
}

TEST(results_take_the_promoted_type_and_are_stored_in_it) {
    begin(false);
    tensor *full = tensor_wrap(ctx, (float[]){1.003F}, NULL, 1, 1);
    tensor *half = ops_cast(ctx, full, DROVER_DTYPE_BF16);
    ck_assert_uint_eq(*(uint16_t *)half->data, 0x3f80);
    ck_assert(at(full, 0, 0) == 1.003F);
    ck_assert_int_eq(ops_add(ctx, half, half)->dtype, DROVER_DTYPE_BF16);
    ck_assert_int_eq(ops_scale(ctx, half, 3)->dtype, DROVER_DTYPE_BF16);
    ck_assert_int_eq(ops_add(ctx, half, full)->dtype, DROVER_DTYPE_FP32);
    ck_assert_int_eq(ops_add(ctx, full, half)->dtype, DROVER_DTYPE_FP32);
    end();
}

TEST(after_an_error_ops_do_nothing_until_the_next_step) {
    begin(true);
    float grad[4] = {0};
    tensor *x = tensor_wrap(ctx, (float[]){1, 2, 3, 4}, grad, 2, 2);
    tensor *huge = tensor_new(ctx, DROVER_DTYPE_FP32, SIZE_MAX / 8, 1024);
    parameter weight = {.rows = 2, .cols = 2, .values = x->data, .gradient = grad};
    tensor *y = ops_dense(ctx, ops_add(ctx, x, tensor_columns(ctx, huge, 5, 2)), &weight, NULL);
    y = ops_rope(ctx,
                 ops_norm(ctx, ops_select_rows(ctx, y, (uint32_t[]){1}, 1), &(norm_layer){.gain = &weight}),
                 huge, 2);
    ops_cross_entropy(ctx, y, (int32_t[]){0}, 1, grad);
    ops_backward(ctx);
    ck_assert(y->rows == 0 && grad[0] == 0);
    ASSERT_ERROR(step_status(ctx, &test_err), DROVER_ERROR_MEMORY, "out of memory");
    step_begin(ctx, false);
    ck_assert_uint_eq(random_tensor(2, 2, 1)->rows, 2);
    end();
}
