/* Two runs' sweeps, setting by setting. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/compare/compare.h"
#include "cli/output/output.h"
#include "common/file.h"
#include "common/log.h"
#include "common/text.h"
#include "coordinator/aggregate/figures.h"

/* Peak memory moves by a few megabytes with the allocator and the libraries that are loaded. */
#define MEMORY_NOISE_MB 16

static const char *const setting_keys[] = {"workload", "model",      "backend",        "precision",
                                           "threads",  "batch_size", "sequence_length"};

static bool same(const json_t *a, const json_t *b, const char *key) {
    const json_t *first = json_object_get(a, key);
    const json_t *second = json_object_get(b, key);
    return first == second || json_equal(first, second);
}

static bool is_timed(const json_t *row) {
    return figures_get(row, "median_s") > 0;
}

static bool same_work(const json_t *a, const json_t *b) {
    for (size_t i = 0; i < ARRAY_COUNT(setting_keys); i++)
        if (!same(a, b, setting_keys[i]))
            return false;
    bool overflowed = figures_get(a, "non_finite") > 0 || figures_get(b, "non_finite") > 0;
    return same(a, b, "input_sha256") && (overflowed || same(a, b, "work_per_round"));
}

/* The same work on the same worker; failing that, on the same CPU model; failing that, anywhere. */
static const json_t *find_counterpart(const json_t *rows, const json_t *row) {
    const json_t *best = NULL;
    int best_likeness = -1;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *other = json_array_get(rows, i);
        int likeness = 2 * same(other, row, "cpu") + same(other, row, "worker");
        if (likeness > best_likeness && is_timed(other) && same_work(other, row)) {
            best = other;
            best_likeness = likeness;
        }
    }
    return best;
}

static void read_times(const json_t *row, buffer *out) {
    const json_t *times = json_object_get(row, "times_s");
    for (size_t i = 0; i < json_array_size(times); i++) {
        double seconds = json_number_value(json_array_get(times, i));
        buffer_append(out, &seconds, sizeof seconds);
    }
}

/* Welch's interval for the rounds' times, moved so that it is centred on the ratio of the medians. */
static drover_status time_interval(const json_t *a, const json_t *b, double ratio,
                                   statistics_interval *interval, drover_error *err) {
    buffer times = {0};
    read_times(b, &times);
    size_t b_count = BUFFER_COUNT(&times, double);
    read_times(a, &times);
    size_t a_count = BUFFER_COUNT(&times, double) - b_count;
    *interval = (statistics_interval){NAN, NAN};
    if (times.size > 0) {
        const double *all = BUFFER_ITEMS(&times, double);
        statistics_interval means = statistics_ratio(all, b_count, all + b_count, a_count);
        double reach = sqrt(means.high / means.low);
        *interval = (statistics_interval){ratio / reach, ratio * reach};
    }
    drover_status status = buffer_status(&times, err);
    buffer_free(&times);
    return status;
}

static const char *speed_verdict(statistics_interval interval, double threshold) {
    if (isnan(interval.low))
        return "timed once";
    if (interval.low > 1 + threshold)
        return "slower";
    return interval.high < 1 / (1 + threshold) ? "faster" : "within noise";
}

static drover_status compare_rows(const json_t *a, const json_t *b, double threshold, json_t *out,
                                  drover_error *err) {
    double ratio = figures_get(b, "median_s") / figures_get(a, "median_s");
    statistics_interval interval;
    TRY(time_interval(a, b, ratio, &interval, err));
    double peak_a = figures_get(a, "peak_rss_mb");
    double peak_b = figures_get(b, "peak_rss_mb");
    bool slower = interval.low > 1 + threshold;
    bool larger = peak_b > peak_a * (1 + threshold) + MEMORY_NOISE_MB;
    bool worse = json_is_true(json_object_get(a, "within_bounds")) &&
                 json_is_false(json_object_get(b, "within_bounds"));

    json_t *entry = json_object();
    for (size_t i = 0; i < ARRAY_COUNT(setting_keys); i++) {
        json_t *value = json_object_get(b, setting_keys[i]);
        figures_set(&entry, setting_keys[i], value ? json_incref(value) : json_null());
    }
    figures_merge(&entry,
                  json_pack("{ss ss sf sf so so ss so so sb sb sb}", "worker_a", figures_text(a, "worker"),
                            "worker_b", figures_text(b, "worker"), "median_s_a", figures_get(a, "median_s"),
                            "median_s_b", figures_get(b, "median_s"), "time_ratio", json_from_double(ratio),
                            "ci95", figures_interval(interval), "verdict", speed_verdict(interval, threshold),
                            "peak_rss_mb_a", json_from_double(peak_a), "peak_rss_mb_b",
                            json_from_double(peak_b), "more_memory", larger, "left_bounds", worse,
                            "regression", slower || larger || worse));
    return json_array_append_new(out, entry) == 0 ? DROVER_OK : error_memory(err);
}

static void warn_of_unmatched(const compare_run *run, const compare_run *other) {
    const json_t *rows = json_object_get(run->summary, "sweep");
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        count += is_timed(row) && !find_counterpart(json_object_get(other->summary, "sweep"), row);
    }
    if (count > 0) {
        log_warning("%zu of the settings in %s were not timed on the same input in %s", count, run->folder,
                    other->folder);
    }
}

drover_status compare_sweeps(const compare_run *a, const compare_run *b, double threshold, json_t *out,
                             drover_error *err) {
    const json_t *rows = json_object_get(b->summary, "sweep");
    bool other_cpu = false;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const json_t *before =
            is_timed(row) ? find_counterpart(json_object_get(a->summary, "sweep"), row) : NULL;
        if (before) {
            other_cpu |= !same(before, row, "cpu");
            TRY(compare_rows(before, row, threshold, out, err));
        }
    }
    if (other_cpu)
        log_warning("some settings were timed on different CPU models in the two runs");
    warn_of_unmatched(a, b);
    warn_of_unmatched(b, a);
    return DROVER_OK;
}

static void add_row(output_table *table, const json_t *entry) {
    char time[TEXT_NUMBER_BYTES];
    output_table_cell(table, "%s", figures_text(entry, "workload"));
    output_table_cell(table, "%s", path_name(json_get_text(entry, "model", "-")));
    output_table_cell(table, "%s", figures_text(entry, "worker_b"));
    output_table_cell(table, "%s", figures_text(entry, "backend"));
    output_table_cell(table, "%s", figures_text(entry, "precision"));
    output_table_number(table, json_object_get(entry, "threads"), 1, "%.0f");
    output_table_number(table, json_object_get(entry, "batch_size"), 1, "%.0f");
    output_table_number(table, json_object_get(entry, "sequence_length"), 1, "%.0f");
    output_table_cell(table, "%s", text_from_duration(figures_get(entry, "median_s_a"), time));
    output_table_cell(table, "%s", text_from_duration(figures_get(entry, "median_s_b"), time));
    output_table_number(table, json_object_get(entry, "time_ratio"), 1, "%.2f");
    const json_t *interval = json_object_get(entry, "ci95");
    if (json_is_array(interval)) {
        output_table_cell(table, "%.2f to %.2f", json_number_value(json_array_get(interval, 0)),
                          json_number_value(json_array_get(interval, 1)));
    } else {
        output_table_cell(table, "-");
    }
    output_table_cell(
        table, "%s%s%s%s", json_is_true(json_object_get(entry, "regression")) ? "REGRESSION: " : "",
        figures_text(entry, "verdict"),
        json_is_true(json_object_get(entry, "more_memory")) ? ", more memory" : "",
        json_is_true(json_object_get(entry, "left_bounds")) ? ", outside the quality bounds" : "");
}

drover_status compare_print_sweeps(const json_t *entries, drover_error *err) {
    if (json_array_size(entries) == 0)
        return DROVER_OK;
    output_table table;
    output_table_begin(
        &table,
        "workload|model|worker|backend|precision|>threads|>batch|>length|>A|>B|>B / A|95% interval|verdict");
    for (size_t i = 0; i < json_array_size(entries); i++)
        add_row(&table, json_array_get(entries, i));
    output_printf("\n");
    return output_table_end(&table, err);
}
