/* Rows and advice from made-up timings. */
#include "coordinator/aggregate/figures.h"
#include "coordinator/aggregate/sweep/advice.h"
#include "coordinator/aggregate/sweep/rows.h"
#include "tests/support/test.h"

enum { FP32, BF16, FP16, INT8, SETTINGS, ROUNDS = 4 };

static json_t *timings, *rows, *advice;
static Drover__SweepSetting settings[SETTINGS];

/* The first round is the warm-up. */
static json_t *trial(const double seconds[ROUNDS], double loss, double kl, double layer_error) {
    json_t *rounds = json_array();
    for (int i = 0; i < ROUNDS; i++) {
        json_array_append_new(rounds, json_pack("{sf si si sf s[f]}", "seconds", seconds[i], "units", 32,
                                                "non_finite", 0, "peak_rss_mb", 100.0 + i, "losses",
                                                i == 1 ? loss : 2.0));
    }
    return json_pack("{s{si} so s{} s{sf sf sf s[ff]}}", "setup", "threads", 2, "rounds", rounds, "details",
                     "quality", "kl_to_fp32", kl, "top1_agreement", 1.0, "perplexity", 20 * (1 + kl / 10),
                     "layer_errors", 0.0, layer_error);
}

static void make_timings(void) {
    timings = json_pack("{ss ss ss s[oooo]}", "worker", "=a", "cpu", "Acme, Inc", "unit", "tokens", "trials",
                        trial((double[]){50, 2.0, 2.2, 1.8}, 2, 0, 0),
                        trial((double[]){50, 1.0, 1.11, 0.89}, 2.02, 0.002, 0.005),
                        trial((double[]){50, 2.3, 1.9, 2.1}, 2, 0.0001, 0),
                        trial((double[]){50, 0.5, 0.56, 0.44}, 2, 0.03, 0.02));
    for (int i = 0; i < SETTINGS; i++) {
        drover__sweep_setting__init(&settings[i]);
        settings[i].precision = (Drover__Precision)i;
        settings[i].reported = true;
    }
}

static json_t *member(int setting, const char *key) {
    return json_object_get(json_array_get(json_object_get(timings, "trials"), (size_t)setting), key);
}

static drover_status aggregate(double max_kl, double max_loss_drift) {
    Drover__SweepCase work = DROVER__SWEEP_CASE__INIT;
    work.workload = "lora_step";
    work.model_name = "m";
    work.batch_size = 1;
    Drover__SweepRounds rounds = DROVER__SWEEP_ROUNDS__INIT;
    rounds.warmup = 1;
    rounds.repeats = ROUNDS - 1;
    Drover__SweepJob job = DROVER__SWEEP_JOB__INIT;
    job.work = &work;
    job.rounds = &rounds;
    job.settings = (Drover__SweepSetting *[]){&settings[0], &settings[1], &settings[2], &settings[3]};
    job.n_settings = SETTINGS;
    Drover__SweepBounds bounds = DROVER__SWEEP_BOUNDS__INIT;
    bounds.max_kl = max_kl;
    bounds.max_loss_drift = max_loss_drift;
    bounds.max_perplexity_increase = bounds.layer_tolerance = 0.01;

    json_decref(rows);
    json_decref(advice);
    advice = NULL;
    rows = json_array();
    TRY(sweep_rows_append(&job, &bounds, timings, rows, &test_err));
    advice = sweep_advise(rows, false);
    return DROVER_OK;
}

static double figure(size_t row, const char *key) {
    return figures_get(json_array_get(rows, row), key);
}
static const char *word(size_t row, const char *key) {
    return figures_text(json_array_get(rows, row), key);
}
static const char *advised(const char *key) {
    return figures_text(json_array_get(advice, 0), key);
}

TEST(times_leave_out_the_warm_up_and_are_set_against_fp32) {
    make_timings();
    ASSERT_OK(aggregate(0.01, 0.02));
    ck_assert_double_eq(figure(FP32, "median_s"), 2);
    ck_assert_double_eq(figure(FP32, "min_s"), 1.8);
    ck_assert_double_eq(figure(FP32, "max_s"), 2.2);
    ck_assert_double_eq(figure(FP32, "speedup_vs_fp32"), 1);
    ck_assert_double_eq(figure(BF16, "speedup_vs_fp32"), 2);
    ck_assert_double_eq(figure(BF16, "tokens_per_s"), 32);
    ck_assert_double_eq(figure(BF16, "peak_rss_mb"), 103);
    ck_assert_str_eq(word(BF16, "verdict"), SWEEP_FASTER);
    ck_assert_str_eq(word(FP16, "verdict"), SWEEP_NOISE);
    ASSERT_CONTAINS(advised("ratios"), "bf16 is 2.00 times as fast as fp32 (1.9");
    ASSERT_CONTAINS(advised("ratios"), "fp16 takes 1.05 times as long as fp32 (within the noise)");
}

TEST(quality_is_set_against_fp32) {
    make_timings();
    ASSERT_OK(aggregate(0.01, 0.02));
    ck_assert_double_eq_tol(figure(BF16, "loss_drift"), 0.01, 1e-12);
    ck_assert_double_eq_tol(figure(INT8, "perplexity_increase"), 0.003, 1e-12);
    ck_assert_double_eq(figure(INT8, "first_layer_over_tolerance"), 1);
    ck_assert_double_nan(figure(BF16, "first_layer_over_tolerance"));
}

TEST(the_advice_is_the_fastest_setting_within_the_bounds) {
    make_timings();
    ASSERT_OK(aggregate(0.01, 0.02));
    ck_assert_uint_eq(json_array_size(advice), 1);
    ck_assert_str_eq(advised("precision"), "bf16");
    ASSERT_CONTAINS(advised("sentence"), "on Acme, Inc, use bf16: ");
    ASSERT_CONTAINS(advised("sentence"), "is int8, but its KL divergence is 0.03, above 0.01.");
    ASSERT_OK(aggregate(0.05, 0.02));
    ck_assert_str_eq(advised("precision"), "int8");
    ASSERT_OK(aggregate(0.01, 0.001));
    ck_assert_str_eq(advised("precision"), "fp32");

    settings[FP32].reported = false;
    ASSERT_OK(aggregate(0, 0));
    ck_assert_uint_eq(json_array_size(rows), SETTINGS - 1);
    ASSERT_CONTAINS(advised("sentence"), "no setting is within the quality bounds");
}

TEST(a_setting_that_overflowed_has_no_speed_up_and_is_never_advised) {
    make_timings();
    json_t *last = json_array_get(member(BF16, "rounds"), ROUNDS - 1);
    json_object_update_new(last, json_pack("{si si}", "units", 1, "non_finite", 1));
    ASSERT_OK(aggregate(0.01, 0.02));
    ck_assert_double_nan(figure(BF16, "speedup_vs_fp32"));
    ASSERT_CONTAINS(word(BF16, "bound_missed"), "not finite");
    ck_assert_str_eq(advised("precision"), "fp32");
}

TEST(each_cpu_model_or_each_worker_gets_its_own_advice) {
    make_timings();
    ASSERT_OK(aggregate(0.01, 0.02));
    json_object_set_new(json_array_get(rows, FP16), "cpu", json_string("other"));
    json_object_set_new(json_array_get(rows, BF16), "worker", json_string("b"));
    for (size_t by_worker = 0; by_worker < 2; by_worker++) {
        json_decref(advice);
        advice = sweep_advise(rows, by_worker);
        ck_assert_uint_eq(json_array_size(advice), 2 + by_worker);
    }
}

TEST(incomplete_timings_are_refused) {
    make_timings();
    json_array_remove(member(INT8, "rounds"), 0);
    ASSERT_ERROR(aggregate(1, 1), DROVER_ERROR_INPUT, "incomplete");
    json_array_remove(json_object_get(timings, "trials"), 0);
    ASSERT_ERROR(aggregate(1, 1), DROVER_ERROR_INPUT, "3 settings were timed, of 4");
}

TEST(the_table_quotes_text_and_defuses_formulas) {
    make_timings();
    ASSERT_OK(aggregate(0.01, 0.02));
    buffer table = {0};
    sweep_rows_write_csv(rows, &table);
    ASSERT_CONTAINS(table.data, "\nlora_step,m,native,bf16,2,1,,\"'=a\",\"Acme, Inc\",,1");
    buffer_free(&table);
}
