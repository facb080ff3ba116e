/* The rules of mixed precision, through the public headers alone. */
#include <drover/nets.h>
#include <drover/tensor.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/test.h"

static const struct {
    drover_dtype dtype;
    drover_precision mixed, pure;
    int fraction_bits, bias;
} halves[] = {{DROVER_DTYPE_FP16, DROVER_PRECISION_FP16, DROVER_PRECISION_PURE_FP16, 10, 15},
              {DROVER_DTYPE_BF16, DROVER_PRECISION_BF16, DROVER_PRECISION_PURE_BF16, 7, 127}};

#define HALF (halves[_i].dtype)
#define FLOAT DROVER_DTYPE_FP32
#define PURE (&(drover_net_options){halves[_i].pure, 7})
#define ASSERT_TYPE(t, dtype)                                                                                \
    ck_assert_str_eq(drover_dtype_name(drover_tensor_dtype(t)), drover_dtype_name(dtype))

static drover_context *ctx;

static void free_context(void) {
    drover_context_free(ctx);
}

static void begin(bool training) {
    if (!ctx) {
        ASSERT_OK(drover_context_create(&(drover_context_options){.threads = 1}, &ctx, &test_err));
        atexit(free_context);
    }
    drover_graph_begin(ctx, training);
}

static drover_tensor *waves(drover_dtype dtype, size_t rows, size_t cols) {
    static float values[4096];
    ck_assert_uint_le(rows * cols, ARRAY_COUNT(values));
    for (size_t i = 0; i < rows * cols; i++)
        values[i] = sinf((float)(i * i % 1009));
    return drover_tensor_cast(ctx, drover_tensor_from(ctx, FLOAT, values, rows, cols), dtype);
}

static drover_tensor *number(drover_dtype dtype, float value) {
    return drover_tensor_cast(ctx, drover_tensor_from(ctx, FLOAT, &value, 1, 1), dtype);
}

static const float *floats(drover_tensor *t) {
    t = drover_tensor_cast(ctx, t, FLOAT);
    ASSERT_OK(drover_graph_status(ctx, &test_err));
    return drover_tensor_row(t, 0);
}

static const drover_net_array *array(const drover_net *net, size_t index) {
    size_t count = 0;
    const drover_net_array *arrays = drover_net_arrays(net, &count);
    ck_assert_uint_lt(index, count);
    return &arrays[index];
}

/* ---- Promotion ---- */

TEST_LOOP(half_with_float_is_float_and_with_half_or_a_scalar_is_half_in_one_graph, 2) {
    begin(false);
    drover_tensor *one = number(HALF, 1), *tiny = number(HALF, 0x1p-12F), *fine = number(FLOAT, 1 + 0x1p-20F);
    const struct {
        drover_tensor *result;
        drover_dtype dtype;
        float value;
    } cases[] = {
        {drover_tensor_add(ctx, one, fine), FLOAT, 2 + 0x1p-20F},
        {drover_tensor_add(ctx, fine, one), FLOAT, 2 + 0x1p-20F},
        {drover_tensor_multiply(ctx, one, fine), FLOAT, 1 + 0x1p-20F},
        {drover_tensor_multiply(ctx, fine, one), FLOAT, 1 + 0x1p-20F},
        {drover_tensor_add(ctx, one, tiny), HALF, 1},
        {drover_tensor_multiply(ctx, one, tiny), HALF, 0x1p-12F},
        {drover_tensor_scale(ctx, one, 3 + 0x1p-20F), HALF, 3},
        {drover_tensor_add(ctx, one, number(halves[1 - _i].dtype, 0x1p-12F)), FLOAT, 1 + 0x1p-12F},
        {drover_tensor_add(ctx, drover_tensor_from(ctx, DROVER_DTYPE_UINT8, "\x04", 1, 1), one), HALF, 5}};
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        ASSERT_TYPE(cases[i].result, cases[i].dtype);
        ck_assert_float_eq(*floats(cases[i].result), cases[i].value);
    }
}

/* ---- Casts ---- */

TEST_LOOP(a_cast_leaves_its_input_unchanged, 2) {
    begin(false);
    drover_tensor *x = number(FLOAT, 0.1F), *y = drover_tensor_cast(ctx, x, HALF);
    ck_assert_float_ne(*floats(y), 0.1F);
    ASSERT_TYPE(x, FLOAT);
    ASSERT_TYPE(y, HALF);
    ck_assert_float_eq(*(const float *)drover_tensor_row(x, 0), 0.1F);
}

TEST_LOOP(bytes_take_the_type_that_they_are_cast_to, 2) {
    begin(false);
    static const uint8_t values[] = {0, 1, 128, 255};
    drover_tensor *bytes = drover_tensor_from(ctx, DROVER_DTYPE_UINT8, values, 1, 4);
    for (drover_dtype dtype = FLOAT; dtype <= DROVER_DTYPE_FP16; dtype++) {
        ASSERT_TYPE(drover_tensor_cast(ctx, bytes, dtype), dtype);
        for (size_t i = 0; i < ARRAY_COUNT(values); i++)
            ck_assert_float_eq(floats(drover_tensor_cast(ctx, bytes, dtype))[i], values[i]);
    }
    ASSERT_TYPE(bytes, DROVER_DTYPE_UINT8);
    drover_net *net = NULL;
    ASSERT_OK(drover_linear_create(ctx, PURE, 4, 2, &net, &test_err));
    ASSERT_TYPE(drover_net_forward(net, bytes), HALF);
    drover_net_free(net);
}

TEST(printing_a_tensor_keeps_its_type) {
    begin(false);
    drover_tensor *x = drover_tensor_from(ctx, FLOAT, (float[]){1, -2.5F, 0.1F, 2049}, 2, 2);
    drover_tensor *half = drover_tensor_cast(ctx, x, DROVER_DTYPE_FP16);
    char text[256] = "";
    FILE *to = fmemopen(text, sizeof text, "w");
    drover_tensor_print(ctx, half, to);
    drover_tensor_print(ctx, drover_tensor_from(ctx, DROVER_DTYPE_UINT8, (uint8_t[]){7, 255}, 1, 2), to);
    fclose(to);
    ck_assert_str_eq(text, "fp16 [[1, -2.5], [0.099975586, 2048]]\nuint8 [[7, 255]]\n");
    ASSERT_TYPE(half, DROVER_DTYPE_FP16);
    ASSERT_TYPE(drover_tensor_add(ctx, half, half), DROVER_DTYPE_FP16);
}

/* From the format's definition. An infinity comes out as the power of two that follows the largest value. */
static double magnitude(int which, unsigned bits) {
    int shift = halves[which].fraction_bits, exponent = (int)(bits & 0x7fff) >> shift;
    unsigned significand = (bits & ((1U << shift) - 1)) | (exponent ? 1U << shift : 0);
    return ldexp(significand, (exponent ? exponent : 1) - halves[which].bias - shift);
}

TEST_LOOP(all_values_widen_exactly_and_all_ties_round_to_even, 2) {
    enum { ALL = 65536, EXACT = 0, BELOW, TIE, ABOVE };
    static uint16_t patterns[ALL];
    static float inputs[ALL][4];
    unsigned infinity = (unsigned)(2 * halves[_i].bias + 1) << halves[_i].fraction_bits, wrong = 0;
    for (unsigned bits = 0; bits < ALL; bits++)
        patterns[bits] = (uint16_t)bits;
    begin(false);
    const float *wide = floats(drover_tensor_from(ctx, HALF, patterns, 1, ALL));
    for (unsigned bits = 0; bits < ALL; bits++) {
        unsigned size = bits & 0x7fff;
        float sign = bits == size ? 1 : -1,
              expected = size == infinity ? INFINITY : (float)magnitude(_i, bits);
        wrong += size > infinity ? !isnan(wide[bits])
                                 : wide[bits] != sign * expected || copysignf(1, wide[bits]) != sign;
        float tie = size < infinity ? sign * (float)((magnitude(_i, size) + magnitude(_i, size + 1)) / 2) : 0;
        memcpy(inputs[bits], (float[]){wide[bits], nextafterf(tie, 0), tie, nextafterf(tie, sign * INFINITY)},
               16);
    }
    drover_tensor *narrow = drover_tensor_cast(ctx, drover_tensor_from(ctx, FLOAT, inputs, ALL, 4), HALF);
    for (unsigned bits = 0; bits < ALL; bits++) {
        const uint16_t *got = drover_tensor_row(narrow, bits);
        wrong += (bits & 0x7fff) > infinity ? (got[EXACT] & 0x7fffU) <= infinity : got[EXACT] != bits;
        if ((bits & 0x7fff) < infinity)
            wrong += got[BELOW] != bits || got[TIE] != bits + bits % 2 || got[ABOVE] != bits + 1;
    }
    ck_assert_uint_eq(wrong, 0);
}

/* ---- Half models ---- */

static drover_net *make(int kind, const drover_net_options *options) {
    drover_net *net = NULL;
    drover_resnet18_config small = {.image_size = 8, .channels = 1, .classes = 5, .width = 4};
    ASSERT_OK(kind == 0   ? drover_linear_create(ctx, options, 64, 5, &net, &test_err)
              : kind == 1 ? drover_lstm_create(ctx, options, 64, 5, &net, &test_err)
                          : drover_resnet18_create(ctx, options, &small, &net, &test_err));
    return net;
}

static const int32_t labels[8] = {0, 1, 2, 3, 4, 0, 1, 2};

TEST_LOOP(a_half_linear_lstm_or_resnet_gives_half_outputs_and_a_half_loss_that_falls, 2) {
    begin(true);
    for (int kind = 0; kind < 3; kind++) {
        drover_net *net = make(kind, PURE), *mixed = make(kind, &(drover_net_options){halves[_i].mixed, 7});
        float losses[8];
        for (size_t step = 0; step < ARRAY_COUNT(losses); step++) {
            begin(true);
            drover_tensor *y = drover_net_forward(net, waves(HALF, 8, 64)),
                          *loss = drover_net_loss(net, y, labels);
            ASSERT_TYPE(y, HALF);
            ASSERT_TYPE(loss, HALF);
            losses[step] = *floats(loss);
            ASSERT_OK(drover_net_backward(net, &test_err));
            drover_net_update(net, 0.01, 0);
        }
        ck_assert_float_lt(losses[7], 0.95F * losses[0]);
        begin(false);
        ASSERT_TYPE(drover_net_forward(net, waves(FLOAT, 8, 64)), FLOAT);
        ASSERT_TYPE(drover_net_forward(mixed, waves(HALF, 8, 64)), FLOAT);
        ASSERT_OK(drover_graph_status(ctx, &test_err));
        drover_net_free(net);
        drover_net_free(mixed);
    }
}

TEST(an_fp16_linear_is_close_to_float_on_the_same_rounded_weights) {
    begin(false);
    drover_net *half = make(0, &(drover_net_options){DROVER_PRECISION_PURE_FP16, 1});
    drover_net *full = make(0, &(drover_net_options){DROVER_PRECISION_FP32, 2});
    for (size_t i = 0; i < 2; i++) {
        const drover_net_array *a = array(half, i);
        drover_tensor *values = drover_tensor_from(ctx, FLOAT, a->values, a->rows, a->cols);
        drover_tensor_read(ctx, drover_tensor_cast(ctx, values, i ? FLOAT : DROVER_DTYPE_FP16),
                           array(full, i)->values);
    }
    drover_tensor *x = waves(DROVER_DTYPE_FP16, 64, 64);
    const float *ours = floats(drover_net_forward(half, x)), *exact = floats(drover_net_forward(full, x));
    size_t far = 0, rounded = 0;
    for (size_t i = 0; i < 64 * 5; i++) {
        far += !(fabsf(ours[i] - exact[i]) <= 1e-4F + 1e-3F * fabsf(exact[i]));
        rounded += ours[i] != exact[i];
    }
    ck_assert_uint_eq(far, 0);
    ck_assert_uint_gt(rounded, 300);
    drover_net_free(half);
    drover_net_free(full);
}

/* One backward pass of a 1-to-2 Linear on an input of 1 with label 0, whose logits get a factor. */
static void one_gradient(drover_net *net, float factor) {
    begin(true);
    drover_net_loss(net, drover_tensor_scale(ctx, drover_net_forward(net, number(FLOAT, 1)), factor), labels);
    ASSERT_OK(drover_net_backward(net, &test_err));
}

TEST(loss_scaling_keeps_a_gradient_that_fp16_would_lose_and_backs_off_from_overflow) {
    begin(true);
    drover_net *net = NULL;
    ASSERT_OK(
        drover_linear_create(ctx, &(drover_net_options){DROVER_PRECISION_FP16, 1}, 1, 2, &net, &test_err));
    const drover_net_array *weight = array(net, 0);
    one_gradient(net, 0x1p-28F); /* The least that fp16 holds is 2^-24. */
    ck_assert_float_eq(weight->gradient[0] / drover_net_loss_scale(net), -0x1p-29F);
    ck_assert_double_eq_tol(drover_net_update(net, 0, 0), 0x1p-28, 0x1p-40);

    for (size_t i = 0; i < 2; i++)
        memset(array(net, i)->values, 0, 2 * sizeof(float));
    for (int scale = 1024; scale >= 256; scale /= 2) {
        ck_assert_float_eq(drover_net_loss_scale(net), scale);
        one_gradient(net, 256);
        ck_assert_int_eq(isfinite(drover_net_update(net, 0.1, 0)) != 0, scale == 256);
        ck_assert_int_eq(weight->values[0] > 0, scale == 256);
    }
    for (int clean = 1; clean < 2000; clean++)
        drover_net_update(net, 0, 0);
    ck_assert_float_eq(drover_net_loss_scale(net), 512);
    drover_net_free(net);
}

TEST_LOOP(a_half_model_with_only_float_buffers_trains_and_runs, 2) {
    begin(true);
    drover_net *net = NULL;
    ASSERT_OK(drover_batch_norm_create(ctx, PURE, 1, false, &net, &test_err));
    drover_tensor *x = drover_tensor_from(ctx, DROVER_DTYPE_UINT8, (uint8_t[]){1, 5}, 2, 1);
    drover_tensor *y = drover_net_forward(net, x);
    ASSERT_TYPE(y, HALF);
    ck_assert(floats(y)[0] == -1 && floats(y)[1] == 1);
    drover_net_loss(net, y, (int32_t[]){0, 0});
    ASSERT_OK(drover_net_backward(net, &test_err));
    ck_assert_double_eq(drover_net_update(net, 0.1, 1), 0);

    /* Neither statistic is a value that a half type has. */
    ck_assert(!array(net, 0)->trains && !array(net, 1)->trains);
    ck_assert_float_eq_tol(*array(net, 0)->values, 0.3F, 1e-7F);
    ck_assert_float_eq_tol(*array(net, 1)->values, 1.7F, 2e-7F);
    begin(false);
    y = drover_net_forward(net, number(HALF, 2));
    ASSERT_TYPE(y, HALF);
    ck_assert_float_eq(*floats(y), *floats(number(HALF, 1.7F / sqrtf(1.7F + 1e-5F))));
    drover_net_free(net);
}

/* ---- Misuse ---- */

#define ASSERT_REFUSED(call, part)                                                                           \
    do {                                                                                                     \
        begin(true);                                                                                         \
        ck_assert_uint_eq(drover_tensor_rows(drover_tensor_scale(ctx, call, 2)), 0);                         \
        ASSERT_ERROR(drover_graph_status(ctx, &test_err), DROVER_ERROR_INPUT, part);                         \
    } while (0)

TEST(misuse_is_an_error_of_the_graph) {
    begin(true);
    drover_net_options options = {0};
    drover_net *net = make(2, &options), *translator = NULL;
    ASSERT_REFUSED(drover_tensor_add(ctx, waves(FLOAT, 2, 3), waves(FLOAT, 3, 2)), "differ in shape");
    ASSERT_REFUSED(drover_tensor_from(ctx, DROVER_DTYPE_UINT8, "a", 1, 1), "cannot be uint8");
    ASSERT_REFUSED(drover_net_forward(net, waves(FLOAT, 2, 63)), "rows of 64 values");
    ASSERT_REFUSED(drover_net_forward(net, waves(FLOAT, 1, 64)), "more than one value a channel");
    ASSERT_REFUSED(drover_net_loss(net, waves(FLOAT, 8, 4), labels), "row 4 has the label 4");

    ASSERT_OK(drover_seq2seq_create(ctx, &options, &(drover_seq2seq_config){4, 4, 1, 2, 0, 1}, &translator,
                                    &test_err));
    drover_sentence_pair pairs[] = {{labels, labels, 4, 4}, {labels, labels, 4, 5}, {labels, labels, 4, 1}};
    ASSERT_REFUSED(drover_seq2seq_loss(translator, pairs, 2), "pair 1 has a word that is not");
    ASSERT_REFUSED(drover_seq2seq_logits(translator, pairs + 2, 1), "no word to predict");
    ASSERT_REFUSED(drover_seq2seq_loss(net, pairs, 1), "needs a translation model");
    ASSERT_REFUSED(drover_net_forward(translator, waves(FLOAT, 1, 1)), "sentence pairs");
    drover_net_free(net);
    drover_net_free(translator);

    ASSERT_ERROR(drover_lstm_create(ctx, &options, 4, 0, &net, &test_err), DROVER_ERROR_INPUT, "not 0");
    options.precision = DROVER_PRECISION_INT8;
    ASSERT_ERROR(drover_linear_create(ctx, &options, 4, 4, &net, &test_err), DROVER_ERROR_INPUT, "int8");
}
