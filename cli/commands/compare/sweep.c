/* Two runs' sweeps, setting by setting; and one run's commands against their baseline. */
#include <math.h>
#include <string.h>

#include "cli/commands/compare/compare.h"
#include "common/log.h"
#include "coordinator/aggregate/sweep/change.h"
#include "coordinator/aggregate/sweep/rows.h"

static const char *const setting_keys[] = {"workload", "model",      "backend",         "precision",
                                           "threads",  "batch_size", "sequence_length", "parameters"};

static bool same(const json_t *a, const json_t *b, const char *key) {
    const json_t *first = json_object_get(a, key);
    const json_t *second = json_object_get(b, key);
    return first == second || json_equal(first, second);
}

static bool is_timed(const json_t *row) {
    return figures_get(row, "median_s") > 0;
}

static bool has_failed(const json_t *row) {
    return strcmp(figures_text(row, "status"), SWEEP_FAILED) == 0;
}

/* ---- One pair of rows ---- */

static drover_status compare_metrics(const json_t *a, const json_t *b, bool paired, double threshold,
                                     json_t **metrics, bool *worse, drover_error *err) {
    const char *name;
    json_t *after;
    json_object_foreach(json_object_get(b, "metric_statistics"), name, after) {
        const json_t *before = json_object_get(json_object_get(a, "metric_statistics"), name);
        sweep_change change;
        TRY(sweep_measure_change(json_object_get(after, "values"), json_object_get(before, "values"), paired,
                                 &change, err));
        if (isnan(change.ratio))
            continue;
        const char *better = json_get_text(after, "better", json_get_text(before, "better", NULL));
        const char *verdict = better ? sweep_metric_verdict(&change, threshold, better) : NULL;
        *worse |= verdict && strcmp(verdict, SWEEP_WORSE) == 0;
        figures_set(metrics, name,
                    json_pack("{sO? sO? so so ss?}", "median_a", json_object_get(before, "median"),
                              "median_b", json_object_get(after, "median"), "ratio",
                              json_from_double(change.ratio), "ci95", figures_interval(change.interval),
                              "verdict", verdict));
    }
    return DROVER_OK;
}

static void set_pair(json_t **entry, const char *key_a, const char *key_b, const json_t *a, const json_t *b,
                     const char *key) {
    figures_set(entry, key_a, json_from_double(figures_get(a, key)));
    figures_set(entry, key_b, json_from_double(figures_get(b, key)));
}

static drover_status compare_rows(const json_t *a, const json_t *b, bool paired, double threshold,
                                  json_t *out, drover_error *err) {
    sweep_change time;
    TRY(sweep_measure_change(json_object_get(b, "times_s"), json_object_get(a, "times_s"), paired, &time,
                             err));
    /* A command is timed once unless its config asks for more, so only there can one time be a regression. */
    bool judged = !isnan(time.interval.low) || strcmp(figures_text(b, "workload"), "command") == 0;
    const char *verdict = has_failed(b) ? SWEEP_FAILED
                          : judged      ? sweep_time_verdict(&time, threshold)
                                        : SWEEP_ONCE;
    bool larger = sweep_memory_grew(figures_get(b, "peak_rss_mb"), figures_get(a, "peak_rss_mb"), threshold);
    bool left_bounds = json_is_true(json_object_get(a, "within_bounds")) &&
                       json_is_false(json_object_get(b, "within_bounds"));
    bool worse = has_failed(b) || strcmp(verdict, SWEEP_SLOWER) == 0 || larger || left_bounds;

    json_t *entry = json_object(), *metrics = json_object();
    drover_status status = compare_metrics(a, b, paired, threshold, &metrics, &worse, err);
    for (size_t i = 0; i < ARRAY_COUNT(setting_keys); i++) {
        json_t *value = json_object_get(b, setting_keys[i]);
        figures_set(&entry, setting_keys[i], value ? json_incref(value) : json_null());
    }
    figures_merge(&entry, json_pack("{ss ss}", "worker_a", figures_text(a, "worker"), "worker_b",
                                    figures_text(b, "worker")));
    set_pair(&entry, "median_s_a", "median_s_b", a, b, "median_s");
    figures_merge(&entry, json_pack("{so so ss}", "time_ratio", json_from_double(time.ratio), "ci95",
                                    figures_interval(time.interval), "verdict", verdict));
    set_pair(&entry, "cpu_s_a", "cpu_s_b", a, b, "cpu_s");
    set_pair(&entry, "peak_rss_mb_a", "peak_rss_mb_b", a, b, "peak_rss_mb");
    figures_merge(&entry,
                  json_pack("{sb sb so sO? sO? sb}", "more_memory", larger, "left_bounds", left_bounds,
                            "metrics", metrics, "machine_a", json_object_get(a, "machine"), "machine_b",
                            json_object_get(b, "machine"), "regression", worse));
    return json_array_append_new(out, entry) == 0 ? status : error_memory(err);
}

/* ---- Finding the pairs ---- */

/* An object of the timed rows, listed under their names. NULL if memory runs out. */
static json_t *index_rows(const json_t *rows) {
    json_t *index = json_object();
    for (size_t i = 0; index && i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        buffer name = {0};
        sweep_rows_write_name(row, true, &name);
        json_t *list = json_object_get(index, buffer_text(&name));
        if (is_timed(row))
            figures_set(&index, buffer_text(&name),
                        !list                               ? json_pack("[O]", row)
                        : json_array_append(list, row) == 0 ? json_incref(list)
                                                            : NULL);
        buffer_free(&name);
    }
    return index;
}

static bool same_work(const json_t *a, const json_t *b) {
    bool overflowed = figures_get(a, "non_finite") > 0 || figures_get(b, "non_finite") > 0;
    return same(a, b, "input_sha256") && (overflowed || same(a, b, "work_per_round"));
}

/* The same work on the same worker; failing that, on the same CPU model; failing that, anywhere. */
static const json_t *find_counterpart(const json_t *index, const json_t *row) {
    buffer name = {0};
    sweep_rows_write_name(row, true, &name);
    const json_t *rows = json_object_get(index, buffer_text(&name)), *best = NULL;
    buffer_free(&name);
    int best_likeness = -1;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *other = json_array_get(rows, i);
        int likeness = 2 * same(other, row, "cpu") + same(other, row, "worker");
        if (likeness > best_likeness && same_work(other, row)) {
            best = other;
            best_likeness = likeness;
        }
    }
    return best;
}

/* Another machine's rows cannot stand in for those of one that the run gave up. */
static bool was_absent(const compare_run *run, const json_t *row) {
    const json_t *absent = json_object_get(run->summary, "absent_workers");
    for (size_t i = 0; i < json_array_size(absent); i++)
        if (json_equal(json_array_get(absent, i), json_object_get(row, "worker")) ||
            json_equal(json_array_get(absent, i), json_object_get(row, "cpu")))
            return true;
    return false;
}

static void warn_of_unmatched(const compare_run *run, const compare_run *other, const json_t *other_index) {
    const json_t *rows = json_object_get(run->summary, "sweep"),
                 *absent = json_object_get(other->summary, "absent_workers");
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        count += is_timed(row) && !find_counterpart(other_index, row);
    }
    if (count > 0) {
        log_warning("%zu of the settings in %s were not timed on the same input in %s", count, run->folder,
                    other->folder);
    }
    for (size_t i = 0; i < json_array_size(absent); i++)
        if (json_is_string(json_array_get(absent, i)))
            log_warning("%s was absent from %s, and is not compared",
                        json_string_value(json_array_get(absent, i)), other->folder);
}

static bool machines_differ(const json_t *a, const json_t *b) {
    static const char *const keys[] = {"cores", "kernel", "governor"};
    const json_t *first = json_object_get(a, "machine"), *second = json_object_get(b, "machine");
    bool differ = false;
    for (size_t i = 0; json_is_object(first) && json_is_object(second) && i < ARRAY_COUNT(keys); i++)
        differ |= !same(first, second, keys[i]);
    return differ;
}

drover_status compare_sweeps(const compare_run *a, const compare_run *b, double threshold, json_t *out,
                             drover_error *err) {
    const json_t *rows = json_object_get(b->summary, "sweep");
    json_t *index_a = index_rows(json_object_get(a->summary, "sweep")), *index_b = index_rows(rows);
    drover_status status = index_a && index_b ? DROVER_OK : error_memory(err);
    bool other_cpu = false, other_machine = false;
    for (size_t i = 0; status == DROVER_OK && i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const json_t *before =
            (is_timed(row) || has_failed(row)) && !was_absent(a, row) ? find_counterpart(index_a, row) : NULL;
        if (before) {
            other_cpu |= is_timed(row) && !same(before, row, "cpu");
            other_machine |= machines_differ(before, row);
            status = compare_rows(before, row, false, threshold, out, err);
        }
    }
    if (other_cpu)
        log_warning("some settings were timed on different CPU models in the two runs");
    else if (other_machine)
        log_warning(
            "some settings were timed with another kernel, governor or count of cores in the two runs");
    warn_of_unmatched(a, b, index_b);
    warn_of_unmatched(b, a, index_a);
    json_decref(index_a);
    json_decref(index_b);
    return status;
}

drover_status compare_baselines(const compare_run *run, double threshold, json_t *out, drover_error *err) {
    const json_t *rows = json_object_get(run->summary, "sweep");
    json_t *index = index_rows(rows);
    drover_status status = index ? DROVER_OK : error_memory(err);
    for (size_t i = 0; status == DROVER_OK && i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i), *baseline = json_object_get(row, "baseline");
        if (!json_is_object(baseline) || !(is_timed(row) || has_failed(row)))
            continue;
        json_t *wanted = json_copy(row);
        figures_set(&wanted, "parameters", json_incref(baseline));
        const json_t *before = find_counterpart(index, wanted);
        if (!wanted)
            status = error_memory(err);
        else if (before && same(before, row, "worker"))
            status = compare_rows(before, row, true, threshold, out, err);
        json_decref(wanted);
    }
    json_decref(index);
    return status;
}
