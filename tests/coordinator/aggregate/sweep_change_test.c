/* Ratios between rounds, and the workers that are slower than their like. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/random.h"
#include "coordinator/aggregate/sweep/change.h"
#include "coordinator/aggregate/sweep/workers.h"
#include "tests/support/test.h"

static const struct {
    const char *rounds, *reference;
    bool paired;
    double ratio;
    int direction;
} changes[] = {
    {"[1.1, 2.2, 3.3]", "[1, 2, 3]", true, 1.1, 1},
    {"[1.1, 2.2, 3.3]", "[1, 2, 3]", false, 1.1, 0},
    {"[1.1, 1.09, 1.11, 1.1, 1.1, 1.12, 1.08, 1.1]", "[1, 1, 1, 2, 1, 1, 1, 1]", true, 1.1, 1},
    {"[1.04, 2.08]", "[1, 2]", true, 1.04, 0},
    {"[1.1, null, 3.3, 9]", "[1, 2, 3]", true, 1.1, 1},
    {"[-12, -12.1, -11.9]", "[-10, -10.1, -9.9]", false, 0.8, -1},
    {"[0, 0]", "[50, 50]", true, 0, -1},
    {"[0, 0]", "[0, 0]", true, 1, 0},
    {"[1.5]", "[1]", false, 1.5, 0},
    {"[10]", "[1]", false, 10, 1},
    {"[0.01]", "[0.001]", false, 10, 0},
};

TEST_LOOP(a_change_counts_only_beyond_the_noise_and_the_threshold, ARRAY_COUNT(changes)) {
    json_t *rounds = json_try_parse(changes[_i].rounds, strlen(changes[_i].rounds));
    json_t *reference = json_try_parse(changes[_i].reference, strlen(changes[_i].reference));
    sweep_change change;
    ASSERT_OK(sweep_measure_change(rounds, reference, changes[_i].paired, &change, &test_err));
    ck_assert_double_eq_tol(change.ratio, changes[_i].ratio, 1e-9);
    ck_assert_int_eq(sweep_change_direction(&change, 0.05, SWEEP_SINGLE_NOISE_S), changes[_i].direction);
    json_decref(rounds);
    json_decref(reference);
}

/* Rounds with a noise of 2%, of which one in twenty stalls and takes up to twice as long. */
static json_t *stalling_rounds(random_stream *stream, double level) {
    json_t *rounds = json_array();
    for (int i = 0; i < 10; i++) {
        double noise = -6, stall = random_unit(random_next(stream));
        for (int term = 0; term < 12; term++)
            noise += random_unit(random_next(stream));
        json_array_append_new(rounds,
                              json_real(level * (1 + 0.02 * noise + (stall < 0.05 ? 20 * stall : 0))));
    }
    return rounds;
}

TEST(ten_turns_on_a_machine_that_stalls_catch_ten_percent_and_raise_few_alarms) {
    random_stream stream = {.key = 1};
    unsigned alarms[2] = {0}, covered = 0, trials = 1000;
    for (unsigned i = 0; i < 2 * trials; i++) {
        json_t *rounds = stalling_rounds(&stream, i % 2 ? 1.1 : 1), *reference = stalling_rounds(&stream, 1);
        sweep_change change;
        ASSERT_OK(sweep_measure_change(rounds, reference, true, &change, &test_err));
        alarms[i % 2] += sweep_change_direction(&change, 0.05, SWEEP_SINGLE_NOISE_S) > 0;
        covered += i % 2 && change.interval.low <= 1.1 && 1.1 <= change.interval.high;
        json_decref(rounds);
        json_decref(reference);
    }
    if (getenv("SHOW_RATES"))
        printf("of %u: %u caught, %u covered, %u false alarms\n", trials, alarms[1], covered, alarms[0]);
    ck_assert(alarms[1] >= 0.95 * trials && covered >= 0.93 * trials && alarms[0] <= 0.01 * trials);
}

static void add_rows(json_t *rows, const char *worker, const char *cpu, double factor, double jitter) {
    for (int size = 1; size <= 2; size++) {
        double time = size * factor;
        json_array_append_new(rows, json_pack("{ss ss ss s{si} sf s[fff]}", "workload", "command", "worker",
                                              worker, "cpu", cpu, "parameters", "size", size, "median_s",
                                              time, "times_s", time / jitter, time, time * jitter));
    }
}

TEST(only_a_worker_that_is_surely_slower_than_those_with_its_cpu_is_named) {
    json_t *rows = json_array();
    const char *const sound[] = {"a", "b", "c", "d"};
    for (size_t i = 0; i < ARRAY_COUNT(sound); i++)
        add_rows(rows, sound[i], "new", 1, 1.01);
    add_rows(rows, "a little slow", "new", 1.06, 1.01);
    add_rows(rows, "noisy", "new", 1.2, 2);
    add_rows(rows, "slow", "new", 1.3, 1.01);
    add_rows(rows, "alone", "older", 9, 1.01);
    add_rows(rows, "one of two", "old", 3, 1.01);
    add_rows(rows, "slower of two", "old", 6, 1.01);
    json_t *slow = sweep_slow_workers(rows);
    ck_assert_uint_eq(json_array_size(slow), 2);
    ck_assert_str_eq(figures_text(json_array_get(slow, 0), "worker"), "slower of two");
    ck_assert_str_eq(figures_text(json_array_get(slow, 1), "worker"), "slow");
    ck_assert_double_eq_tol(figures_get(json_array_get(slow, 1), "time_ratio"), 1.3, 1e-9);
    ck_assert_double_eq(figures_get(json_array_get(slow, 1), "like_workers"), 6);
    json_decref(slow);
    json_decref(rows);
}
