/* Convolution and the recurrent product beside their definitions, at sizes that take several tiles. */
#include <math.h>
#include <string.h>

#include "common/random.h"
#include "engine/ops/nets.h"
#include "engine/ops/tape.h"
#include "tests/support/test.h"

/* An operand, with the gradient that the op gives it and the one that it should. */
typedef struct {
    tensor *t;
    float *rounded, *expected;
} operand;

static float *zeros(drover_context *ctx, size_t count) {
    return memset(step_alloc(ctx, count, sizeof(float)), 0, count * sizeof(float));
}

static operand draw(drover_context *ctx, size_t rows, size_t cols, uint64_t key, drover_dtype rounding) {
    size_t count = rows * cols;
    float *values = zeros(ctx, count);
    operand made = {tensor_wrap(ctx, values, zeros(ctx, count), rows, cols), zeros(ctx, count),
                    zeros(ctx, count)};
    for (size_t i = 0; i < count; i++)
        values[i] = (float)random_unit(random_at(key, i)) - 0.5F;
    round_to_dtype(&ctx->kernels, rounding, values, made.rounded, count);
    return made;
}

static parameter weight_of(const operand *o, drover_dtype rounding) {
    return (parameter){"weight", o->t->rows, o->t->cols, NULL, o->t->data, o->t->grad, .rounding = rounding};
}

static void assert_close(const float *ours, const operand *to) {
    size_t wrong = 0;
    for (size_t i = 0; i < to->t->rows * to->t->cols; i++)
        wrong += !(fabsf(ours[i] - to->expected[i]) < 2e-5F);
    ck_assert_uint_eq(wrong, 0);
}

/* One term of a product. The result's `rounded` is its gradient. */
static void term(operand *x, size_t i, operand *weight, size_t j, operand *y, size_t k) {
    y->expected[k] += x->rounded[i] * weight->rounded[j];
    x->expected[i] += y->rounded[k] * weight->rounded[j];
    weight->expected[j] += y->rounded[k] * x->rounded[i];
}

static void check(drover_context *ctx, tensor *result, const operand *x, const operand *weight,
                  const operand *y) {
    ck_assert_uint_eq(result->rows, y->t->rows);
    assert_close(result->data, y);
    tape_add(ctx, result, y->t->data);
    ops_backward(ctx);
    ASSERT_OK(step_status(ctx, &test_err));
    assert_close(x->t->grad, x);
    assert_close(weight->t->grad, weight);
    drover_context_free(ctx);
}

static drover_context *begin(int variant) {
    drover_context *ctx = NULL;
    drover_context_options options = {variant == 1 ? 3 : 1,
                                      variant == 2 ? DROVER_BACKEND_BLAS : DROVER_BACKEND_NATIVE, NULL};
    ASSERT_OK(drover_context_create(&options, &ctx, &test_err));
    step_begin(ctx, true);
    return ctx;
}

static const struct {
    size_t images, in, out;
    nets_window window;
} shapes[] = {{3, 35, 17, {11, 3, 1}}, {1, 5, 270, {6, 3, 2}}, {1, 270, 5, {5, 3, 2}}, {2, 3, 8, {13, 7, 2}},
              {2, 20, 33, {6, 1, 2}},  {3, 18, 18, {1, 3, 1}}, {3, 18, 18, {2, 3, 2}}, {2, 4, 4, {1, 7, 2}}};

TEST_LOOP(convolution_and_its_gradients, 3 * ARRAY_COUNT(shapes)) {
    drover_context *ctx = begin(_i % 3);
    drover_dtype rounding = _i % 3 == 1 ? DROVER_DTYPE_BF16 : DROVER_DTYPE_FP32;
    nets_window w = shapes[_i / 3].window;
    size_t images = shapes[_i / 3].images, in = shapes[_i / 3].in, out = shapes[_i / 3].out;
    size_t side = nets_window_outputs(w);
    operand x = draw(ctx, images * w.side * w.side, in, 1, rounding);
    operand weight = draw(ctx, w.size * w.size * in, out, 2, rounding);
    operand y = draw(ctx, images * side * side, out, 3, rounding);
    for (size_t row = 0; row < y.t->rows; row++) {
        for (size_t tap = 0; tap < w.size * w.size; tap++) {
            size_t down = row / side % side * w.stride + tap / w.size - w.size / 2;
            size_t across = row % side * w.stride + tap % w.size - w.size / 2;
            size_t pixel = (row / side / side * w.side + down) * w.side + across;
            for (size_t i = 0; down < w.side && across < w.side && i < in * out; i++)
                term(&x, pixel * in + i / out, &weight, tap * in * out + i, &y, row * out + i % out);
        }
    }
    parameter filters = weight_of(&weight, rounding);
    check(ctx, nets_convolve(ctx, x.t, &filters, w), &x, &weight, &y);
}

TEST_LOOP(recurrent_products_and_their_gradients, 3) {
    enum { ROWS = 9, IN = 530, OUT = 523 };
    drover_context *ctx = begin(_i);
    drover_dtype rounding = _i == 1 ? DROVER_DTYPE_BF16 : DROVER_DTYPE_FP32;
    operand x = draw(ctx, ROWS, IN, 1, rounding), weight = draw(ctx, OUT, IN, 2, rounding);
    operand y = draw(ctx, ROWS, OUT, 3, rounding);
    for (size_t row = 0; row < ROWS; row++)
        for (size_t i = 0; i < OUT * IN; i++)
            term(&x, row * IN + i % IN, &weight, i, &y, row * OUT + i / IN);
    parameter matrix = weight_of(&weight, rounding);
    recurrent_weight *w = nets_recurrent_weight(ctx, &matrix, NULL, ROWS);
    tensor *late = tensor_rows(ctx, x.t, 7, 2);
    tensor *steps[2] = {nets_recurrent_product(ctx, w, tensor_rows(ctx, x.t, 0, 7), NULL, NULL)};
    steps[1] = nets_recurrent_product(ctx, w, tensor_columns(ctx, late, 0, 30),
                                      tensor_columns(ctx, late, 30, IN - 30), NULL);
    check(ctx, nets_stack_rows(ctx, steps, 2), &x, &weight, &y);
}
