#include <math.h>
#include <sys/stat.h>

#include "common/json.h"
#include "tests/support/test.h"
#include "worker/jobs/sweep/probe.h"

static json_t *quality;

/* Two layers of two values, and two predictions whose targets are 0 and 1. */
static drover_status feed(bool record, sweep_predicts what, const float layers[4], const float logits[4]) {
    sweep_probe *probe = NULL;
    ASSERT_OK(sweep_probe_open(test_path("fp32"), record, &probe, &test_err));
    sweep_probe_layer(probe, layers, 2);
    sweep_probe_layer(probe, layers + 2, 2);
    sweep_probe_expect(probe, what, 2, 2);
    sweep_probe_logits(probe, logits, 0);
    sweep_probe_logits(probe, logits + 2, 1);
    json_decref(quality);
    return sweep_probe_finish(probe, &quality, &test_err);
}

static double figure(const char *key) {
    return json_get_double(quality, key, NAN);
}

static void record(sweep_predicts what) {
    ASSERT_OK(
        feed(true, what, (float[]){1, 2, 3, 4}, (float[]){logf(0.8F), logf(0.2F), logf(0.4F), logf(0.6F)}));
}

TEST(fp32_agrees_with_itself) {
    record(SWEEP_PREDICTS_TOKENS);
    ck_assert_double_eq(figure("kl_to_fp32"), 0);
    ck_assert_double_eq(figure("top1_agreement"), 1);
    ck_assert_double_eq_tol(figure("perplexity"), 1 / sqrt(0.8 * 0.6), 1e-6);
    ck_assert_double_nan(figure("accuracy"));
}

TEST(divergence_is_from_fp32_and_ignores_a_shift_of_the_logits) {
    record(SWEEP_PREDICTS_CLASSES);
    const float logits[] = {7 + logf(0.8F), 7 + logf(0.2F), logf(0.9F), logf(0.1F)};
    ASSERT_OK(feed(false, SWEEP_PREDICTS_CLASSES, (float[]){1, 2, 3, 4.5F}, logits));
    ck_assert_double_eq_tol(figure("kl_to_fp32"), (0.4 * log(0.4 / 0.9) + 0.6 * log(0.6 / 0.1)) / 2, 1e-6);
    ck_assert_double_eq(figure("top1_agreement"), 0.5);
    ck_assert_double_eq(figure("accuracy"), 0.5);
    const json_t *errors = json_object_get(quality, "layer_errors");
    ck_assert_double_eq(json_number_value(json_array_get(errors, 0)), 0);
    ck_assert_double_eq_tol(json_number_value(json_array_get(errors, 1)), 0.5 / 5, 1e-12);
}

TEST(values_that_are_not_finite_are_counted_and_never_agree) {
    record(SWEEP_PREDICTS_TOKENS);
    ASSERT_OK(feed(false, SWEEP_PREDICTS_TOKENS, (float[]){1, 2, INFINITY, 4}, (float[]){NAN, NAN, 0, 1}));
    ck_assert_double_eq(figure("non_finite"), 1);
    ck_assert_double_eq(figure("top1_agreement"), 0.5);
    ck_assert_double_nan(figure("kl_to_fp32"));
    ck_assert_double_nan(figure("perplexity"));
    ck_assert(json_is_null(json_array_get(json_object_get(quality, "layer_errors"), 1)));
}

TEST(a_short_record_is_an_error) {
    test_write("fp32", "short");
    ASSERT_ERROR(feed(false, SWEEP_PREDICTS_TOKENS, (float[4]){0}, (float[4]){0}), DROVER_ERROR_FAILED,
                 "fewer outputs");
}

TEST(only_a_share_of_very_many_logits_is_recorded) {
    enum { WIDTH = 100, SHOWN = 1000 };
    static const float logits[WIDTH];
    sweep_probe *probe = NULL;
    ASSERT_OK(sweep_probe_open(test_path("fp32"), true, &probe, &test_err));
    sweep_probe_expect(probe, SWEEP_PREDICTS_TOKENS, 5000000, WIDTH); /* Ten times what may be recorded. */
    for (int i = 0; i < SHOWN; i++)
        sweep_probe_logits(probe, logits, -1);
    ASSERT_OK(sweep_probe_finish(probe, &quality, &test_err));
    struct stat file;
    ck_assert_int_eq(stat(test_path("fp32"), &file), 0);
    ck_assert_double_eq_tol(((double)file.st_size - 4 * SHOWN) / sizeof logits, SHOWN / 10.0, 3);
    ck_assert_double_eq(figure("predictions"), SHOWN);
}
