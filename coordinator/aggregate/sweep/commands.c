#include "coordinator/aggregate/sweep/commands.h"

#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "coordinator/aggregate/sweep/baseline.h"
#include "coordinator/aggregate/sweep/change.h"
#include "coordinator/aggregate/sweep/rows.h"
#include "coordinator/aggregate/sweep/workers.h"
#include "proto/command.h"

/* The summary must stay small enough to open. Past the first figure, metrics lines above the second are only
 * in their output files. */
#define ALL_METRICS_BYTES ((uint64_t)64 << 20)
#define SMALL_METRICS_BYTES 2048
#define MOST_FINDINGS 20

typedef struct {
    aggregator *a;
    const Drover__CommandSweep *sweep; /* NULL in a run of version 0.1.0 */
    size_t place_count;
    json_t **rows; /* by combination and then place; NULL where there is none */
    uint64_t metrics_bytes;
} gathering;

/* ---- One row ---- */

static json_t *parameters_of(const Drover__CommandSetting *setting) {
    json_t *parameters = json_object();
    for (size_t i = 0; i < setting->n_values; i++) {
        const Drover__CommandValue *value = setting->values[i];
        json_t *parsed = json_try_parse(value->json, strlen(value->json));
        figures_set(&parameters, value->name, parsed ? parsed : json_from_text(value->text));
    }
    return parameters;
}

static const char *better_way(const Drover__CommandSweep *sweep, const char *name) {
    for (size_t i = 0; sweep && i < sweep->n_higher_metrics + sweep->n_lower_metrics; i++) {
        bool higher = i < sweep->n_higher_metrics;
        if (strcmp(higher ? sweep->higher_metrics[i] : sweep->lower_metrics[i - sweep->n_higher_metrics],
                   name) == 0)
            return higher ? "higher" : "lower";
    }
    return NULL;
}

static json_t *median_of(void *statistics, const char *name, json_t *number) {
    (void)number;
    return json_incref(json_object_get(json_object_get(statistics, name), "median"));
}

static void set_metrics(const gathering *g, json_t **row, const json_t *measured) {
    json_t *statistics = json_object(), *rounds;
    const char *name;
    json_object_foreach(json_object_get(measured, "numbers"), name, rounds) {
        json_t *entry = sweep_statistics(rounds);
        if (json_is_object(entry) && better_way(g->sweep, name))
            figures_set(&entry, "better", json_string(better_way(g->sweep, name)));
        figures_set(&statistics, name, entry);
    }
    command_each_number(json_object_get(*row, "metrics"), median_of, statistics);
    figures_set(row, "metric_statistics", statistics);
}

static void copy_member(json_t **row, const char *key, const json_t *from, const char *from_key) {
    json_t *value = json_object_get(from, from_key);
    figures_set(row, key, value ? json_incref(value) : json_null());
}

static void set_figures(json_t **row, const json_t *measured) {
    json_t *time = sweep_statistics(json_object_get(measured, "times_s"));
    json_t *cpu = sweep_statistics(json_object_get(measured, "cpu_s"));
    json_t *memory = sweep_statistics(json_object_get(measured, "peak_rss_mb"));
    copy_member(row, "median_s", time, "median");
    copy_member(row, "min_s", time, "min");
    copy_member(row, "max_s", time, "max");
    copy_member(row, "times_s", time, "values");
    copy_member(row, "cpu_s", cpu, "median");
    copy_member(row, "peak_rss_mb", memory, "max");
    figures_set(row, "statistics", json_pack("{so so}", "cpu_s", cpu, "peak_rss_mb", memory));
    json_decref(time);
}

/* `measured` is the setting's entry in the job's `record`. Both are NULL for a job that left nothing. */
static json_t *make_row(const gathering *g, const aggregate_job *job, const json_t *record,
                        const json_t *measured) {
    json_t *row = sweep_rows_blank();
    const char *error = measured ? json_get_text(measured, "error", NULL) : job->error ? job->error : "";
    figures_set(&row, "workload", json_string("command"));
    figures_set(&row, "error", json_from_text(error));
    figures_set(&row, "status",
                json_string(!error                                  ? SWEEP_SUCCEEDED
                            : !measured && sweep_absent_worker(job) ? SWEEP_ABSENT
                                                                    : SWEEP_FAILED));
    if (!measured) {
        const Drover__Needs *needs = job->job->needs;
        const char *last = job->attempt_count ? job->attempts[job->attempt_count - 1].worker : NULL;
        figures_set(&row, "worker", json_from_text(needs && *needs->worker ? needs->worker : last));
        figures_set(&row, "cpu", json_from_text(needs && *needs->cpu ? needs->cpu : NULL));
        return row;
    }
    sweep_rows_set_machine(&row, record);
    copy_member(&row, "exit_status", measured, "exit_status");
    copy_member(&row, "metrics", measured, "metrics");
    if (!error) {
        set_figures(&row, measured);
        set_metrics(g, &row, measured);
    }
    return row;
}

/* Adds the result's file `name`, and its files under `folder`, as those of the row at `index`. */
static drover_status add_files(gathering *g, size_t index, const Drover__Result *result, const char *name,
                               const char *folder, drover_error *err) {
    json_t **row = &g->rows[index];
    figures_set(row, "outputs", json_array());
    for (size_t i = 0; *row && i < result->n_files; i++) {
        const Drover__File *file = result->files[i];
        bool printed = strcmp(file->name, name) == 0;
        if (!printed && !text_starts_with(file->name, folder))
            continue;
        const char *path =
            printed ? arena_printf(g->a->memory, "commands/%zu.txt", index + 1)
                    : arena_printf(g->a->memory, "commands/%zu/%s", index + 1, file->name + strlen(folder));
        TRY(aggregator_add_blob(g->a, path, file->blob, err));
        if (printed)
            figures_set(row, "output", json_from_text(path));
        else if (json_array_append_new(json_object_get(*row, "outputs"), json_from_text(path)) != 0)
            return error_memory(err);
    }
    return *row ? DROVER_OK : error_memory(err);
}

/* ---- One job ---- */

static void limit_metrics(gathering *g, json_t *measured) {
    buffer text = {0};
    if (json_object_get(measured, "metrics"))
        json_write(&text, json_object_get(measured, "metrics"), 2);
    if (text.size > SMALL_METRICS_BYTES && (g->metrics_bytes += text.size) > ALL_METRICS_BYTES) {
        json_object_del(measured, "metrics");
        json_object_del(measured, "numbers");
        aggregator_warn(
            g->a,
            "the metrics lines add up to over 64 MiB, so some long ones are only in their output files");
    }
    buffer_free(&text);
}

/* The three files of a result of version 0.1.0, as a record. */
static drover_status read_old_record(aggregator *a, const aggregate_job *job, json_t **record,
                                     drover_error *err) {
    json_t *metrics = NULL;
    TRY(aggregator_read_json(a, job, "machine.json", record, err));
    if (codec_find_file(job->result->files, job->result->n_files, "metrics.json") &&
        aggregator_read_json(a, job, "metrics.json", &metrics, err) != DROVER_OK)
        aggregator_warn(a, "%s", err->message);
    json_t *settings = json_pack("[{si so?}]", "exit_status", 0, "metrics", metrics);
    return json_object_set_new(*record, "settings", settings) == 0 ? DROVER_OK : error_memory(err);
}

static drover_status add_setting(gathering *g, const aggregate_use *use, const aggregate_job *job,
                                 const json_t *record, size_t turn, size_t *index, drover_error *err) {
    const Drover__CommandJob *spec = job->job->command;
    json_t *measured = json_array_get(json_object_get(record, "settings"), turn);
    *index = (g->sweep ? spec->settings[turn]->combination : use->place[0]) * g->place_count + use->place[1];
    limit_metrics(g, measured);
    json_t **row = &g->rows[*index];
    *row = make_row(g, job, record, measured);
    const char *listed = g->sweep ? NULL : g->a->variant->sweep->commands[use->place[0]]->parameters_json;
    json_t *parameters =
        listed ? json_try_parse(listed, strlen(listed)) : parameters_of(spec->settings[turn]);
    figures_set(row, "parameters", parameters ? parameters : json_object());
    if (!job->result)
        return *row ? DROVER_OK : error_memory(err);
    char name[32], folder[32];
    snprintf(name, sizeof name, "%zu.txt", turn);
    snprintf(folder, sizeof folder, "%zu/", turn);
    bool old = codec_find_file(job->result->files, job->result->n_files, "output.txt");
    return add_files(g, *index, job->result, old ? "output.txt" : name, folder, err);
}

static drover_status add_job(gathering *g, const aggregate_use *use, drover_error *err) {
    aggregate_job job = *use->job;
    if (!job.result && job.state != DROVER__JOB_STATUS__STATE__FAILED)
        return DROVER_OK;
    /* A failed job's remains are read as a result is. */
    job.result = job.result ? job.result : job.remains;
    for (size_t i = 0; !use->job->result && job.result && i < job.result->n_notes; i++)
        aggregator_warn(g->a, "a command that failed: %s", job.result->notes[i]);
    json_t *record = NULL;
    drover_status status = DROVER_OK;
    if (job.result && codec_find_file(job.result->files, job.result->n_files, "measured.json"))
        status = aggregator_read_json(g->a, &job, "measured.json", &record, err);
    else if (use->job->result)
        status = read_old_record(g->a, &job, &record, err);
    size_t count = g->sweep ? job.job->command->n_settings : 1, baseline = 0, index = 0;
    for (size_t turn = 0; status == DROVER_OK && turn < count; turn++) {
        status = add_setting(g, use, &job, record, turn, turn ? &index : &baseline, err);
        if (status == DROVER_OK && turn > 0)
            status = sweep_baseline_compare(g->rows[index], g->rows[baseline], g->sweep->threshold, err);
    }
    json_decref(record);
    return status;
}

/* ---- All of them ---- */

/* Regressions come first, so that the limit on findings hides none behind gains. */
static void describe_changes(const gathering *g, const json_t *rows) {
    size_t compared = 0, regressions = 0, changed = 0;
    for (int of_regressions = 1; of_regressions >= 0; of_regressions--) {
        for (size_t i = 0; i < json_array_size(rows); i++) {
            const json_t *row = json_array_get(rows, i), *regression = json_object_get(row, "regression");
            if (!json_is_boolean(regression) || json_is_true(regression) != of_regressions)
                continue;
            compared++;
            regressions += json_is_true(regression);
            buffer name = {0}, change = {0};
            sweep_rows_write_name(row, false, &name);
            sweep_baseline_describe(row, &change);
            if (change.size > 0 && changed++ < MOST_FINDINGS) {
                aggregator_find(g->a, "%s: against its baseline, %s %s on %s.",
                                of_regressions ? "Regression" : "Gain", buffer_text(&name), change.data,
                                figures_text(row, "worker"));
            }
            buffer_free(&name);
            buffer_free(&change);
        }
    }
    if (compared > 0) {
        json_object_set_new(g->a->summary, "baseline_threshold",
                            json_from_float((float)(100 * g->sweep->threshold)));
        aggregator_find(g->a,
                        "%zu of %zu comparison%s with the baseline found a regression of more than %g%%.",
                        regressions, compared, compared == 1 ? "" : "s", 100 * g->sweep->threshold);
    }
}

static void warn_of_unprinted(aggregator *a, const json_t *rows, char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++) {
        bool ran = false, printed = false, lacking = false;
        for (size_t j = 0; j < json_array_size(rows); j++) {
            const json_t *statistics = json_object_get(json_array_get(rows, j), "metric_statistics");
            ran |= json_is_object(statistics);
            printed |= json_object_get(statistics, names[i]) != NULL;
            lacking |= json_is_object(statistics) && !json_object_get(statistics, names[i]);
        }
        if (ran && !printed)
            aggregator_warn(a, "metrics names '%s', and the command printed no such number", names[i]);
        else if (lacking)
            aggregator_warn(a, "some rows printed no finite '%s', and are not judged by it", names[i]);
    }
}

drover_status sweep_add_commands(aggregator *a, json_t *rows, drover_error *err) {
    gathering g = {.a = a, .sweep = a->variant->sweep->command};
    size_t count = 0, combinations = a->variant->sweep->n_commands, settings;
    const aggregate_use *uses = aggregator_uses(a, DROVER__JOB__KIND_COMMAND, &count);
    if (g.sweep)
        TRY(command_count(g.sweep, &combinations, &settings, err));
    for (size_t i = 0; i < count; i++)
        g.place_count = uses[i].place[1] < g.place_count ? g.place_count : uses[i].place[1] + 1;
    g.rows = ARENA_NEW(a->memory, json_t *, combinations * g.place_count);
    if (!g.rows)
        return error_memory(err);
    drover_status status = DROVER_OK;
    for (size_t i = 0; status == DROVER_OK && i < count; i++)
        status = add_job(&g, &uses[i], err);
    for (size_t i = 0; i < combinations * g.place_count; i++)
        if (g.rows[i] && json_array_append_new(rows, g.rows[i]) != 0)
            status = error_memory(err);
    if (status == DROVER_OK && g.sweep) {
        describe_changes(&g, rows);
        warn_of_unprinted(a, rows, g.sweep->higher_metrics, g.sweep->n_higher_metrics);
        warn_of_unprinted(a, rows, g.sweep->lower_metrics, g.sweep->n_lower_metrics);
    }
    return status;
}
