/* Every figure against scikit-learn, SciPy and statsmodels, by way of tests/fixtures/metrics.json. */
#include <math.h>
#include <string.h>

#include "common/mnli.h"
#include "coordinator/aggregate/evaluation/classes.h"
#include "coordinator/aggregate/statistics.h"
#include "tests/support/test.h"

#define MAX_ROWS 200
#define TOLERANCE 1e-9 /* Relative. */

static const uint32_t IN_ORDER[] = {0, 1, 2};
static json_t *fixture;

static const json_t *cases(const char *key) {
    ASSERT_OK(json_read_file(TEST_FIXTURES "/metrics.json", 1 << 20, &fixture, &test_err));
    const json_t *found = json_object_get(fixture, key);
    ck_assert_uint_gt(json_array_size(found), 0);
    return found;
}

static double at(const json_t *array, size_t index) {
    return json_number_value(json_array_get(array, index));
}

static void assert_close(double actual, double expected, const char *what) {
    ck_assert_msg(fabs(actual - expected) <= TOLERANCE * fabs(expected) + (expected == 0 ? 1e-15 : 0),
                  "%s is %.17g, not %.17g", what, actual, expected);
}

/* Objects may have more keys than are expected. */
static void assert_holds(const json_t *actual, json_t *expected, const char *what) {
    ck_assert_msg(actual, "%s is missing", what);
    const char *key;
    json_t *value;
    if (json_is_object(expected)) {
        json_object_foreach(expected, key, value) {
            assert_holds(json_object_get(actual, key), value, key);
        }
    } else if (json_is_array(expected)) {
        ck_assert_uint_eq(json_array_size(actual), json_array_size(expected));
        for (size_t i = 0; i < json_array_size(expected); i++)
            assert_holds(json_array_get(actual, i), json_array_get(expected, i), what);
    } else if (json_is_number(expected)) {
        ck_assert_msg(json_is_number(actual), "%s is no number", what);
        assert_close(json_number_value(actual), json_number_value(expected), what);
    } else {
        ck_assert_msg(json_equal(actual, expected), "%s differs", what);
    }
}

static size_t read_rows(const json_t *example, const char *side, class_row rows[MAX_ROWS]) {
    const json_t *logits = json_object_get(example, side);
    for (size_t i = 0; i < json_array_size(logits); i++) {
        float values[MNLI_LABELS];
        for (size_t j = 0; j < MNLI_LABELS; j++)
            values[j] = (float)at(json_array_get(logits, i), j);
        rows[i].label = (int32_t)at(json_object_get(example, "labels"), i);
        rows[i].genre = (uint32_t)at(json_object_get(example, "genres"), i);
        classes_judge(values, IN_ORDER, MNLI_LABELS, &rows[i]);
    }
    return json_array_size(logits);
}

TEST_LOOP(metrics_equal_scikit_learns, 2) {
    const json_t *example = json_array_get(cases("predictions"), (size_t)_i);
    class_row rows[MAX_ROWS];
    size_t count = read_rows(example, "a", rows);
    json_t *metrics = classes_figures(&(class_set){rows, count, (char **)mnli_label_names, MNLI_LABELS,
                                                   (char *[]){"letters", "travel", "fiction"}, 3});
    assert_holds(metrics, json_object_get(example, "metrics"), "metrics");
    json_decref(metrics);
}

TEST_LOOP(differences_equal_scipys_and_statsmodels, 2) {
    const json_t *example = json_array_get(cases("predictions"), (size_t)_i);
    class_row a[MAX_ROWS];
    class_row b[MAX_ROWS];
    size_t count = read_rows(example, "a", a);
    read_rows(example, "b", b);
    json_t *difference = classes_difference(a, b, count);
    assert_holds(difference, json_object_get(example, "difference"), "difference");
    json_decref(difference);
}

TEST(wilson_equals_statsmodels) {
    const json_t *all = cases("wilson");
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *row = json_array_get(all, i);
        statistics_interval interval = statistics_wilson((uint64_t)at(row, 0), (uint64_t)at(row, 1));
        assert_close(interval.low, at(row, 2), "low");
        assert_close(interval.high, at(row, 3), "high");
    }
}

TEST(mcnemar_equals_statsmodels) {
    const json_t *all = cases("mcnemar");
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *row = json_array_get(all, i);
        assert_close(statistics_mcnemar((uint64_t)at(row, 0), (uint64_t)at(row, 1)), at(row, 2), "p");
    }
}

TEST(critical_values_equal_scipys) {
    const json_t *all = cases("t");
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *row = json_array_get(all, i);
        assert_close(statistics_t_critical(at(row, 0)), at(row, 1), "t");
    }
}

TEST_LOOP(ratio_intervals_equal_scipys, 3) {
    const json_t *example = json_array_get(cases("timings"), (size_t)_i);
    size_t count = json_array_size(json_object_get(example, "a"));
    double a[MAX_ROWS];
    double b[MAX_ROWS];
    for (size_t i = 0; i < MAX_ROWS; i++) {
        a[i] = at(json_object_get(example, "a"), i);
        b[i] = at(json_object_get(example, "b"), i);
    }
    statistics_interval paired = statistics_paired_ratio(a, b, count);
    assert_close(paired.low, at(json_object_get(example, "paired"), 0), "paired low");
    assert_close(paired.high, at(json_object_get(example, "paired"), 1), "paired high");
    statistics_interval welch = statistics_ratio(a, count, b, count + 2);
    assert_close(welch.low, at(json_object_get(example, "welch"), 0), "Welch low");
    assert_close(welch.high, at(json_object_get(example, "welch"), 1), "Welch high");
    assert_close(statistics_median(a, count), json_get_double(example, "median", 0), "median");
}

TEST(huge_logits_give_finite_figures) {
    class_row rows[] = {{.label = 0}, {.label = 1}};
    classes_judge((float[]){-3e38F, 0, 3e38F}, IN_ORDER, MNLI_LABELS, &rows[0]);
    classes_judge((float[]){5, 5, 5}, IN_ORDER, MNLI_LABELS, &rows[1]);
    json_t *metrics = classes_figures(&(class_set){rows, 2, (char **)mnli_label_names, MNLI_LABELS, NULL, 0});
    assert_close(json_get_double(metrics, "loss", 0), 3e38F, "loss");
    assert_close(json_get_double(metrics, "calibration_error", 0), (1 + 1.0 / 3) / 2, "calibration");
    json_decref(metrics);
}

static bool suspects_order(size_t count, size_t right, int32_t renamed[MNLI_LABELS]) {
    class_row rows[MAX_ROWS];
    for (size_t i = 0; i < count; i++) {
        int32_t label = (int32_t)(i % 3);
        rows[i] = (class_row){.label = label, .prediction = i < right ? label : (label + 1) % 3};
    }
    double accuracy = 0;
    return classes_better_order(rows, count, renamed, &accuracy);
}

TEST(a_better_label_order_is_suggested_only_on_evidence) {
    int32_t renamed[MNLI_LABELS];
    ck_assert(suspects_order(60, 6, renamed));
    ck_assert_mem_eq(renamed, ((int32_t[]){2, 0, 1}), sizeof renamed);
    ck_assert(!suspects_order(200, 90, renamed));
    ck_assert(!suspects_order(60, 60, renamed));
    ck_assert(!suspects_order(4, 1, renamed));
}
