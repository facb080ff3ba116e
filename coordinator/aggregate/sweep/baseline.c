#include "coordinator/aggregate/sweep/baseline.h"

#include <math.h>
#include <string.h>

#include "coordinator/aggregate/sweep/change.h"
#include "coordinator/aggregate/sweep/rows.h"

static bool says(const json_t *object, const char *key, const char *word) {
    return strcmp(figures_text(object, key), word) == 0;
}

/* Gives each member of `statistics` its ratio to the reference's, and a verdict if it says which way is
 * better. */
static drover_status compare_statistics(json_t *statistics, const json_t *reference, double threshold,
                                        bool *worse, drover_error *err) {
    const char *name;
    json_t *entry;
    json_object_foreach(statistics, name, entry) {
        sweep_change change;
        TRY(sweep_measure_change(json_object_get(entry, "values"),
                                 json_object_get(json_object_get(reference, name), "values"), true, &change,
                                 err));
        if (isnan(change.ratio))
            continue;
        const char *better = figures_text(entry, "better");
        const char *verdict = *better ? sweep_metric_verdict(&change, threshold, better) : NULL;
        *worse |= verdict && strcmp(verdict, SWEEP_WORSE) == 0;
        if (json_object_update_new(
                entry, json_pack("{so so ss*}", "ratio_to_baseline", json_from_double(change.ratio),
                                 "ratio_ci95", figures_interval(change.interval), "verdict", verdict)) != 0)
            return error_memory(err);
    }
    return DROVER_OK;
}

static drover_status compare_figures(json_t *row, const json_t *baseline, double threshold, bool *worse,
                                     drover_error *err) {
    sweep_change time;
    TRY(sweep_measure_change(json_object_get(row, "times_s"), json_object_get(baseline, "times_s"), true,
                             &time, err));
    TRY(compare_statistics(json_object_get(row, "statistics"), json_object_get(baseline, "statistics"),
                           threshold, worse, err));
    TRY(compare_statistics(json_object_get(row, "metric_statistics"),
                           json_object_get(baseline, "metric_statistics"), threshold, worse, err));
    const char *verdict = sweep_time_verdict(&time, threshold);
    bool larger =
        sweep_memory_grew(figures_get(row, "peak_rss_mb"), figures_get(baseline, "peak_rss_mb"), threshold);
    *worse |= larger || strcmp(verdict, SWEEP_SLOWER) == 0;
    json_t *memory = json_object_get(json_object_get(row, "statistics"), "peak_rss_mb");
    if (json_is_object(memory) &&
        json_object_set_new(memory, "verdict", json_string(larger ? SWEEP_WORSE : SWEEP_NOISE)) != 0)
        return error_memory(err);
    json_t *ratio = json_pack("{so so ss}", "ratio_to_baseline", json_from_double(time.ratio), "ratio_ci95",
                              figures_interval(time.interval), "verdict", verdict);
    return json_object_update_new(row, ratio) == 0 ? DROVER_OK : error_memory(err);
}

drover_status sweep_baseline_compare(json_t *row, const json_t *baseline, double threshold,
                                     drover_error *err) {
    bool sound = says(baseline, "status", SWEEP_SUCCEEDED),
         worse = sound && says(row, "status", SWEEP_FAILED);
    if (sound && says(row, "status", SWEEP_SUCCEEDED))
        TRY(compare_figures(row, baseline, threshold, &worse, err));
    json_t *outcome = json_pack("{sO so}", "baseline", json_object_get(baseline, "parameters"), "regression",
                                sound ? json_boolean(worse) : json_null());
    return json_object_update_new(row, outcome) == 0 ? DROVER_OK : error_memory(err);
}

static void write_interval(const json_t *figure, buffer *out) {
    const json_t *interval = json_object_get(figure, "ratio_ci95");
    if (json_is_array(interval)) {
        buffer_printf(out, " (%.2f to %.2f)", json_number_value(json_array_get(interval, 0)),
                      json_number_value(json_array_get(interval, 1)));
    }
}

static void describe_statistics(json_t *statistics, size_t start, buffer *out) {
    const char *name;
    json_t *entry;
    json_object_foreach(statistics, name, entry) {
        if (!says(entry, "verdict", SWEEP_WORSE) && !says(entry, "verdict", SWEEP_BETTER))
            continue;
        buffer_printf(out, "%shas %.2f times the %s", out->size > start ? ", and " : "",
                      figures_get(entry, "ratio_to_baseline"), name);
        write_interval(entry, out);
    }
}

void sweep_baseline_describe(const json_t *row, buffer *out) {
    size_t start = out->size;
    if (says(row, "status", SWEEP_FAILED))
        buffer_append_text(out, "fails");
    if (says(row, "verdict", SWEEP_SLOWER) || says(row, "verdict", SWEEP_FASTER)) {
        buffer_printf(out, "takes %.2f times as long", figures_get(row, "ratio_to_baseline"));
        write_interval(row, out);
    }
    describe_statistics(json_object_get(row, "statistics"), start, out);
    describe_statistics(json_object_get(row, "metric_statistics"), start, out);
}
