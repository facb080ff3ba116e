#include "coordinator/aggregate/evaluation/groups.h"

#include <math.h>
#include <string.h>

#include "common/hash.h"
#include "common/text.h"
#include "coordinator/aggregate/evaluation/measure.h"
#include "coordinator/aggregate/figures.h"

static bool is_share(const char *metric) {
    return metric_find(metric) && measure_is_share(metric_find(metric));
}

/* A weighted mean of independent estimates. */
typedef struct {
    double weight, sum, variance, rows;
} pool;

static void pool_add(pool *p, bool by_size, double rows, double value, double standard_error) {
    double weight = by_size ? rows : 1;
    p->weight += weight;
    p->sum += weight * value;
    p->variance += weight * weight * standard_error * standard_error;
    p->rows += rows;
}

static measure_estimate pool_estimate(const pool *p) {
    double mean = p->sum / p->weight, error = sqrt(p->variance) / p->weight;
    return (measure_estimate){mean, error, statistics_normal_interval(mean, error)};
}

/* ---- Entries ---- */

static void add_metric(json_t **entry, const Drover__GroupMetric *metric, const json_t *members) {
    pool p = {0};
    for (size_t i = 0; i < json_array_size(members); i++) {
        const json_t *member = json_array_get(members, i), *values = json_object_get(member, "metrics");
        if (json_object_get(values, metric->name)) {
            pool_add(&p, metric->weight_by_size, figures_get(member, "scored"),
                     figures_get(values, metric->name),
                     figures_get(json_object_get(member, "stderr"), metric->name));
        }
    }
    if (p.weight == 0 || !metric_find(metric->name) || !*entry)
        return;
    measure_estimate mean = pool_estimate(&p);
    if (is_share(metric->name) && metric->weight_by_size)
        mean.interval = statistics_wilson((uint64_t)round(p.sum), (uint64_t)p.rows);
    else if (is_share(metric->name) && isfinite(mean.standard_error))
        mean.interval = (statistics_interval){fmax(mean.interval.low, 0), fmin(mean.interval.high, 1)};
    int failures =
        json_object_set_new(json_object_get(*entry, "metrics"), metric->name, json_from_double(mean.value)) +
        json_object_set_new(json_object_get(*entry, "ci95"), metric->name, figures_interval(mean.interval)) +
        json_object_set_new(json_object_get(*entry, "stderr"), metric->name,
                            json_from_double(mean.standard_error));
    if (metric_find(metric->name)->lower_is_better)
        failures +=
            json_array_append_new(json_object_get(*entry, "lower_is_better"), json_from_text(metric->name));
    if (metric->weight_by_size)
        failures +=
            json_array_append_new(json_object_get(*entry, "weight_by_size"), json_from_text(metric->name));
    if (failures)
        figures_merge(entry, NULL);
}

/* A count that the tasks have, if any does. */
static void add_total(json_t **entry, const json_t *members, const char *key) {
    for (size_t i = 0; i < json_array_size(members); i++) {
        const json_t *own = json_object_get(json_array_get(members, i), key);
        if (json_is_integer(own))
            figures_set(entry, key, json_integer(json_get_integer(*entry, key, 0) + json_integer_value(own)));
    }
}

json_t *groups_entry(const Drover__TaskGroup *group, const json_t *members) {
    json_t *tasks = json_array();
    json_int_t rows = 0, scored = 0;
    hasher data;
    hasher_begin(&data);
    for (size_t i = 0; i < json_array_size(members); i++) {
        const json_t *member = json_array_get(members, i);
        figures_append(&tasks, json_incref(json_object_get(member, "task")));
        rows += json_get_integer(member, "rows", 0);
        scored += json_get_integer(member, "scored", 0);
        hasher_add(&data, figures_text(member, "data_sha256"), strlen(figures_text(member, "data_sha256")));
    }
    char digest[HASH_TEXT_BYTES];
    hash256 hash = hasher_end(&data);
    const json_t *first = json_array_get(members, 0);
    json_t *entry = json_pack(
        "{sO so sO sI s{} s{} s{} s[] sn ss sI ss so s[]}", "target", json_object_get(first, "target"),
        "task", json_from_text(group->name), "precision", json_object_get(first, "precision"), "rows", rows,
        "metrics", "ci95", "stderr", "lower_is_better", "samples", "output_type", "group", "scored", scored,
        "data_sha256", text_to_hex(hash.bytes, HASH_BYTES, digest), "tasks", tasks, "weight_by_size");
    for (const char *const *key = (const char *[]){"truncated", "seen_in_training", "cut", NULL}; *key; key++)
        add_total(&entry, members, *key);
    for (size_t i = 0; i < group->n_metrics; i++)
        add_metric(&entry, group->metrics[i], members);
    return entry;
}

/* ---- Comparisons ---- */

json_t *groups_comparison_head(const json_t *a, const json_t *b) {
    return json_pack("{ss s{ss ss} s{ss ss}}", "task", figures_text(b, "task"), "a", "target",
                     figures_text(a, "target"), "precision", figures_text(a, "precision"), "b", "target",
                     figures_text(b, "target"), "precision", figures_text(b, "precision"));
}

/* A share that is weighted by size is that of all the rows together, and gets their exact test. */
static json_t *compare_metric(const json_t *head, const json_t *a, const json_t *b, const char *metric,
                              const json_t *comparisons) {
    bool by_size = figures_has_text(json_object_get(b, "weight_by_size"), metric);
    pool p = {0};
    uint64_t gained = 0, lost = 0;
    for (size_t i = 0; i < json_array_size(comparisons); i++) {
        const json_t *one = json_array_get(comparisons, i);
        if (strcmp(figures_text(one, "metric"), metric) != 0 ||
            !json_equal(json_object_get(one, "a"), json_object_get(head, "a")) ||
            !json_equal(json_object_get(one, "b"), json_object_get(head, "b")) ||
            !figures_has_text(json_object_get(b, "tasks"), figures_text(one, "task")))
            continue;
        pool_add(&p, by_size, figures_get(one, "rows"), figures_get(one, "difference"),
                 figures_get(one, "stderr"));
        gained += (uint64_t)json_get_integer(one, "gained", 0);
        lost += (uint64_t)json_get_integer(one, "lost", 0);
    }
    measure_estimate change = pool_estimate(&p);
    bool exact = by_size && is_share(metric);
    if (exact) {
        change.value = ((double)gained - (double)lost) / p.rows;
        change.interval = statistics_paired_change(gained, lost, (uint64_t)p.rows);
    }
    json_t *all = json_deep_copy(head);
    figures_merge(&all, measure_difference_json(
                            metric, (size_t)p.rows, figures_get(json_object_get(a, "metrics"), metric),
                            figures_get(json_object_get(b, "metrics"), metric), change,
                            exact ? "mcnemar" : "normal",
                            exact ? statistics_mcnemar(gained, lost)
                                  : statistics_normal_p(change.value, change.standard_error)));
    if (is_share(metric))
        figures_merge(&all,
                      json_pack("{so so}", "gained", figures_count(gained), "lost", figures_count(lost)));
    return all;
}

drover_status groups_compare(const json_t *a, const json_t *b, json_t *comparisons, drover_error *err) {
    json_t *head = groups_comparison_head(a, b), *value;
    bool sound = head != NULL;
    const char *metric;
    json_object_foreach(json_object_get(b, "metrics"), metric, value) {
        if (sound && metric_find(metric) && json_object_get(json_object_get(a, "metrics"), metric))
            sound = json_array_append_new(comparisons, compare_metric(head, a, b, metric, comparisons)) == 0;
    }
    json_decref(head);
    return sound ? DROVER_OK : error_memory(err);
}

/* ---- For people ---- */

void groups_write_difference(const json_t *comparison, const char *a, const char *b, buffer *out) {
    const char *metric = figures_text(comparison, "metric");
    bool share = is_share(metric);
    double scale = share ? 100 : 1, change = scale * figures_get(comparison, "difference");
    if (isnan(change)) {
        buffer_printf(out, "%s cannot be compared with %s in %s.", b, a, metric);
        return;
    }
    if (change == 0) {
        buffer_printf(out, "%s is level with %s in %s (", b, a, metric);
    } else {
        buffer_printf(out, share ? "%s is %.2f points %s %s in %s (" : "%s is %.4g %s %s in %s (", b,
                      fabs(change), change < 0 ? "below" : "above", a, metric);
    }
    const json_t *interval = json_object_get(comparison, "ci95");
    if (json_is_array(interval)) {
        buffer_printf(out, share ? "95%% interval %+.2f to %+.2f; " : "95%% interval %+.4g to %+.4g; ",
                      scale * json_number_value(json_array_get(interval, 0)),
                      scale * json_number_value(json_array_get(interval, 1)));
    }
    if (share)
        buffer_printf(out, "rows: %.0f gained, %.0f lost; ", figures_get(comparison, "gained"),
                      figures_get(comparison, "lost"));
    buffer_printf(out, "p = %.2g): %s.", figures_get(comparison, "p"),
                  json_is_true(json_object_get(comparison, "significant")) ? "a real difference"
                                                                           : "within the noise");
}
