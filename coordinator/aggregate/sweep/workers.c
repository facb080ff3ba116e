#include "coordinator/aggregate/sweep/workers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/aggregate/sweep/change.h"
#include "coordinator/aggregate/sweep/rows.h"

/* Like machines differ by a few percent for no reason worth a visit. */
#define SLOW_THRESHOLD 0.1
#define MOST_NAMED 20

const char *sweep_absent_worker(const aggregate_job *job) {
    const Drover__Needs *needs = job->job->needs;
    if (job->state != DROVER__JOB_STATUS__STATE__FAILED || !needs || !job->error || job->remains ||
        !strstr(job->error, "given up"))
        return NULL;
    return *needs->worker ? needs->worker : needs->cpu;
}

/* ---- Slower than their like ---- */

/* The member `key`, which is `fresh` if there was none. Takes over `fresh`. */
static json_t *member(json_t *object, const char *key, json_t *fresh) {
    if (json_object_get(object, key))
        json_decref(fresh);
    else
        json_object_set_new_nocheck(object, key, fresh);
    return json_object_get(object, key);
}

/* Arrays of the rows that did the same work on like machines. */
static json_t *group_rows(const json_t *rows) {
    json_t *groups = json_object();
    for (size_t i = 0; groups && i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        if (!(figures_get(row, "median_s") > 0))
            continue;
        buffer key = {0};
        buffer_printf(&key, "%s\n%.0f\n", figures_text(row, "cpu"),
                      figures_get(json_object_get(row, "machine"), "cores"));
        sweep_rows_write_name(row, false, &key);
        if (key.failed || json_array_append(member(groups, key.data, json_array()), row) != 0) {
            json_decref(groups);
            groups = NULL;
        }
        buffer_free(&key);
    }
    return groups;
}

static int by_median(const void *left, const void *right) {
    double a = figures_get(*(json_t *const *)left, "median_s"),
           b = figures_get(*(json_t *const *)right, "median_s");
    return (a > b) - (a < b);
}

static bool append_times(json_t *out, const json_t *row, double unit_s) {
    const json_t *times = json_object_get(row, "times_s");
    bool whole = true;
    for (size_t i = 0; i < json_array_size(times); i++)
        whole &=
            json_array_append_new(out, json_real(json_number_value(json_array_get(times, i)) / unit_s)) == 0;
    return whole;
}

/* The usual worker for a setting is the median one, or of two middle ones the faster. Each worker's record
 * gathers its own rounds and the usual worker's, in units of the usual median, so that settings can be
 * pooled. */
static bool add_group(json_t *records, const json_t *group) {
    size_t count = json_array_size(group);
    json_t **rows = (json_t **)calloc(count, sizeof *rows);
    for (size_t i = 0; rows && i < count; i++)
        rows[i] = json_array_get(group, i);
    bool whole = rows != NULL;
    if (whole)
        qsort((void *)rows, count, sizeof *rows, by_median);
    for (size_t i = 0; whole && count > 1 && i < count; i++) {
        const json_t *usual = rows[(count - 1) / 2];
        double unit_s = figures_get(usual, "median_s");
        json_t *record = member(records, figures_text(rows[i], "worker"),
                                json_pack("{sO s[] s[]}", "row", rows[i], "own", "usual"));
        whole = append_times(json_object_get(record, "own"), rows[i], unit_s) &&
                append_times(json_object_get(record, "usual"), usual, unit_s) &&
                json_object_update_new(
                    record, json_pack("{sI sI sf}", "settings", json_get_integer(record, "settings", 0) + 1,
                                      "like_workers", (json_int_t)count - 1, "unit_s", unit_s)) == 0;
    }
    free((void *)rows);
    return whole;
}

static void insert_if_slow(json_t **slow, const char *worker, const json_t *record) {
    sweep_change change;
    drover_error err;
    drover_status status = sweep_measure_change(json_object_get(record, "own"),
                                                json_object_get(record, "usual"), false, &change, &err);
    if (status == DROVER_OK &&
        (change.ratio <= 1 + SLOW_THRESHOLD ||
         sweep_change_direction(&change, SLOW_THRESHOLD / 2,
                                SWEEP_SINGLE_NOISE_S / figures_get(record, "unit_s")) <= 0))
        return;
    size_t at = 0;
    while (figures_get(json_array_get(*slow, at), "time_ratio") > change.ratio)
        at++;
    json_t *entry = json_pack("{ss sO so so sO sO}", "worker", worker, "cpu",
                              json_object_get(json_object_get(record, "row"), "cpu"), "time_ratio",
                              json_from_double(change.ratio), "ci95", figures_interval(change.interval),
                              "settings", json_object_get(record, "settings"), "like_workers",
                              json_object_get(record, "like_workers"));
    if (json_array_insert_new(*slow, at, entry) != 0 || status != DROVER_OK) {
        json_decref(*slow);
        *slow = NULL;
    }
}

json_t *sweep_slow_workers(const json_t *rows) {
    json_t *groups = group_rows(rows), *records = json_object(), *item;
    bool whole = groups && records;
    const char *key;
    json_object_foreach(groups, key, item) {
        whole = whole && add_group(records, item);
    }
    json_t *slow = whole ? json_array() : NULL;
    json_object_foreach(records, key, item) {
        insert_if_slow(&slow, key, item);
    }
    json_decref(groups);
    json_decref(records);
    return slow;
}

/* ---- The summary ---- */

static void name_slow_worker(aggregator *a, const json_t *entry) {
    const json_t *interval = json_object_get(entry, "ci95");
    const char *range = json_is_array(interval) ? arena_printf(a->memory, "%.2f to %.2f",
                                                               json_number_value(json_array_get(interval, 0)),
                                                               json_number_value(json_array_get(interval, 1)))
                                                : SWEEP_ONCE;
    aggregator_find(
        a, "The worker %s is slower than its like: it takes %.2f times as long (%s) as the usual %s.",
        figures_text(entry, "worker"), figures_get(entry, "time_ratio"), range ? range : "",
        figures_text(entry, "cpu"));
}

static json_t *absent_workers(const aggregator *a) {
    json_t *absent = json_array(), *seen = json_object();
    for (size_t i = 0; i < a->use_count; i++) {
        const char *name = sweep_absent_worker(a->uses[i].job);
        if (name && *name && !json_object_get(seen, name)) {
            json_object_set_new_nocheck(seen, name, json_true());
            figures_append(&absent, json_from_text(name));
        }
    }
    json_decref(seen);
    return absent;
}

drover_status sweep_review_workers(aggregator *a, const json_t *rows, drover_error *err) {
    bool by_worker = a->variant->sweep->placement == DROVER__SWEEP_SPEC__PLACEMENT__EVERY_WORKER;
    json_t *absent = absent_workers(a), *slow = by_worker ? sweep_slow_workers(rows) : json_array();
    if (json_object_update_new(a->summary,
                               json_pack("{so so}", "absent_workers", absent, "slow_workers", slow)) != 0)
        return error_memory(err);
    for (size_t i = 0; i < json_array_size(absent); i++) {
        aggregator_find(a, "%s %s stayed away for %u s (absent_timeout_s), and was given up.",
                        by_worker ? "The worker" : "Every worker with the CPU",
                        json_string_value(json_array_get(absent, i)), a->variant->sweep->absent_timeout_s);
    }
    for (size_t i = 0; i < json_array_size(slow) && i < MOST_NAMED; i++)
        name_slow_worker(a, json_array_get(slow, i));
    if (json_array_size(slow) > MOST_NAMED)
        aggregator_find(a, "The summary's slow_workers has %zu more.", json_array_size(slow) - MOST_NAMED);
    return arena_status(a->memory, err);
}
