/* The shift finder on seeded series with a noise of 3%. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/random.h"
#include "coordinator/aggregate/history/shifts.h"
#include "tests/support/test.h"

#define NOISE 0.03
#define MOST_SERIES 100
#define MOST_RUNS 60

static double values[MOST_SERIES][MOST_RUNS];
static measured_series series[MOST_SERIES];
static arena memory;

static double normal(random_stream *stream) {
    double radius = sqrt(-2 * log(1 - random_unit(random_next(stream))));
    return radius * cos(2 * M_PI * random_unit(random_next(stream)));
}

/* With `spread`, the series' noises differ by up to that factor either way. */
static void draw(uint64_t seed, size_t count, size_t runs, double spread) {
    random_stream stream = {.key = random_at(seed, count * runs)};
    for (size_t i = 0; i < count; i++) {
        double noise = NOISE * pow(spread, 2 * random_unit(random_next(&stream)) - 1);
        for (size_t run = 0; run < runs; run++)
            values[i][run] = (double)(i + 1) * (1 + noise * normal(&stream));
        series[i] = (measured_series){.values = values[i], .count = runs};
    }
}

static void scale_from(size_t first, double factor) {
    for (size_t run = first; run < series[0].count; run++)
        values[0][run] *= factor;
}

/* Returns how many series shifted. */
static size_t find(size_t count) {
    arena_free(&memory);
    if (shifts_find(series, count, &memory, &test_err) != DROVER_OK)
        ck_abort_msg("%s", test_err.message);
    size_t shifted = 0;
    for (size_t i = 0; i < count; i++)
        shifted += series[i].shift_count > 0;
    return shifted;
}

/* Alone, and as one of 100 series; upwards and downwards. */
TEST_LOOP(a_step_of_ten_percent_is_placed_within_one_run, 4) {
    size_t count = _i / 2 ? MOST_SERIES : 1, trials = _i / 2 ? 1000 : 4000, placed = 0;
    for (uint64_t seed = 0; seed < trials; seed++) {
        draw(seed, count, 20, 1);
        scale_from(10, _i % 2 ? 0.9 : 1.1);
        find(count);
        placed += series[0].shift_count == 1 && labs((long)series[0].shifts[0].at - 10) <= 1;
    }
    if (getenv("SHOW_RATES"))
        printf("among %zu, %s: placed %zu of %zu\n", count, _i % 2 ? "down" : "up", placed, trials);
    ck_assert_uint_ge(100 * placed, 95 * trials);
}

static const struct {
    size_t series, runs;
    double spread;
} quiet[] = {{100, 20, 1}, {100, 5, 1}, {100, 60, 1}, {100, 20, 3}, {1, 3, 1},
             {1, 6, 1},    {1, 20, 1},  {4, 10, 1},   {10, 8, 1}};

TEST_LOOP(at_most_five_percent_of_histories_with_no_step_raise_an_alarm, ARRAY_COUNT(quiet)) {
    size_t trials = quiet[_i].series < MOST_SERIES ? 4000 : 12000 / (quiet[_i].runs + 10), alarms = 0;
    for (uint64_t seed = 0; seed < trials; seed++) {
        draw(seed, quiet[_i].series, quiet[_i].runs, quiet[_i].spread);
        alarms += find(quiet[_i].series) > 0;
    }
    if (getenv("SHOW_RATES"))
        printf("%zu series of %zu runs: %zu alarms in %zu\n", quiet[_i].series, quiet[_i].runs, alarms,
               trials);
    ck_assert_uint_le(100 * alarms, 5 * trials);
}

TEST_LOOP(a_large_step_shows_in_a_few_runs, 5) {
    draw(3, 3, 2 + (size_t)_i, 1);
    scale_from(1 + (size_t)_i, 3);
    ck_assert(find(3) == 1 && series[0].shift_count == 1 && series[0].shifts[0].at == 1 + (size_t)_i);
}

TEST(a_rise_and_its_mending_are_two_shifts) {
    draw(1, 1, 30, 1);
    scale_from(10, 1.3);
    scale_from(20, 1 / 1.3);
    find(1);
    ck_assert_uint_eq(series[0].shift_count, 2);
    ck_assert(series[0].shifts[0].at == 10 && series[0].shifts[1].at == 20);
    ck_assert_double_eq_tol(series[0].shifts[0].after / series[0].shifts[0].before, 1.3, 0.06);
}

TEST(one_bad_night_is_no_shift_and_hides_none_but_the_latest_run_counts_alone) {
    draw(2, 1, 20, 1);
    values[0][4] *= 5;
    ck_assert_uint_eq(find(1), 0);
    scale_from(10, 1.15);
    ck_assert(find(1) == 1 && series[0].shift_count == 1 && series[0].shifts[0].at == 10);
    scale_from(19, 2);
    ck_assert(find(1) == 1 && series[0].shift_count == 2 && series[0].shifts[1].at == 19);
}

TEST(any_change_of_a_constant_is_a_shift_unless_it_is_too_small_to_count) {
    static const double scores[][4] = {{0.62, 0.62, 0.62, 0.61}, {0, 0, 0, 3}, {-5, -5, -5, -4.95}};
    for (size_t i = 0; i < ARRAY_COUNT(scores); i++) {
        series[0] = (measured_series){.values = scores[i], .count = 3};
        ck_assert_uint_eq(find(1), 0);
        series[0].count = 4;
        ck_assert(find(1) == 1 && series[0].shifts[0].at == 3);
        series[0].threshold = 0.02;
        ck_assert_uint_eq(find(1), scores[i][0] == 0);
        series[0].resolution = 3;
        ck_assert_uint_eq(find(1), 0);
    }
}
