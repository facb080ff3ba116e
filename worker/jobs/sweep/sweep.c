/* Times the settings of one case in interleaved rounds, then compares their outputs with those of fp32.
 *
 * timings.json holds "worker", "cpu", "machine", "unit" and, under "trials", for each setting: "setup", the
 * answer to opening it; "rounds", the answer to each round, the warm-up's first; "quality" and "details". */
#include <malloc.h>
#include <math.h>

#include "common/file.h"
#include "common/log.h"
#include "proto/names.h"
#include "worker/jobs/machine_record.h"
#include "worker/jobs/outputs.h"
#include "worker/jobs/sweep/trial.h"

typedef struct {
    job_context *job;
    const Drover__SweepJob *spec;
    sweep_process *processes; /* One a setting, like `trials`. */
    json_t *trials;
    Drover__Progress progress;
} sweep;

static drover_status ask(sweep *s, size_t index, sweep_request request, json_t **answer, drover_error *err) {
    const Drover__SweepSetting *setting = s->spec->settings[index];
    if (sweep_process_ask(&s->processes[index], s->job, request, answer, err) != DROVER_OK) {
        return error_wrap(err, "%s on the %s back end", names_precision(setting->precision),
                          names_backend(setting->backend));
    }
    s->progress.done++;
    job_progress(s->job, &s->progress);
    return DROVER_OK;
}

static drover_status open_trials(sweep *s, drover_error *err) {
    const char *folder = NULL;
    char probe_path[PATH_MAX];
    TRY(job_folder(s->job, &folder, err));
    TRY(path_join(probe_path, folder, "fp32-outputs", err));
    for (size_t i = 0; i < s->spec->n_settings; i++) {
        json_t *setup = NULL;
        TRY(sweep_process_start(&s->processes[i], s->job, s->spec->settings[i], probe_path, err));
        TRY(ask(s, i, SWEEP_OPEN, &setup, err));
        if (json_array_append_new(s->trials, json_pack("{so s[]}", "setup", setup, "rounds")) != 0)
            return error_memory(err);
    }
    return DROVER_OK;
}

static drover_status log_window(const sweep *s, size_t index, json_t *window, drover_error *err) {
    const Drover__SweepCase *work = s->spec->work;
    const char *backend = names_backend(s->spec->settings[index]->backend);
    const char *precision = names_precision(s->spec->settings[index]->precision);
    log_info("%s %s %s: step %.0f/%.0f, loss %.4f, avg_reader_cost %.5f s, avg_batch_cost %.5f s, "
             "avg_samples %.1f, ips %.1f, peak %.0f MB",
             work->workload, backend, precision, json_get_double(window, "step", 0),
             json_get_double(window, "total", 0), json_get_double(window, "loss", NAN),
             json_get_double(window, "avg_reader_cost", 0), json_get_double(window, "avg_batch_cost", 0),
             json_get_double(window, "avg_samples", 0), json_get_double(window, "ips", 0),
             json_get_double(window, "peak_rss_mb", 0));

    const json_t *setup = json_object_get(json_array_get(s->trials, index), "setup");
    json_t *line = json_pack("{ss so ss ss sO sI so so}", "workload", work->workload, "model",
                             json_from_text(*work->model_name ? work->model_name : NULL), "backend", backend,
                             "precision", precision, "threads", json_object_get(setup, "threads"),
                             "batch_size", (json_int_t)work->batch_size, "sequence_length",
                             work->sequence_length ? json_integer(work->sequence_length) : json_null(),
                             "worker", json_from_text(job_worker(s->job)->name));
    buffer text = {0};
    json_write(&text, json_object_update(line, window) == 0 ? line : NULL, 0);
    drover_status status = text.failed ? error_memory(err) : job_add_line(s->job, text.data, err);
    buffer_free(&text);
    json_decref(line);
    return status;
}

static drover_status take_turn(sweep *s, size_t index, drover_error *err) {
    json_t *round = NULL;
    TRY(ask(s, index, SWEEP_ROUND, &round, err));
    if (json_array_append_new(json_object_get(json_array_get(s->trials, index), "rounds"), round) != 0)
        return error_memory(err);
    const json_t *windows = json_object_get(round, "windows");
    for (size_t i = 0; s->spec->settings[index]->reported && i < json_array_size(windows); i++)
        TRY(log_window(s, index, json_array_get(windows, i), err));
    json_object_del(round, "windows");
    return DROVER_OK;
}

static drover_status run_trials(sweep *s, drover_error *err) {
    size_t count = s->spec->n_settings;
    uint64_t rounds = (uint64_t)s->spec->rounds->warmup + s->spec->rounds->repeats;
    s->progress.total = count * (rounds + 2);
    s->progress.unit = "turn";
    job_progress(s->job, &s->progress);
    TRY(open_trials(s, err));
    /* The order never changes, so that no setting runs twice in a row and finds its weights in the cache. */
    for (uint64_t round = 0; round < rounds; round++)
        for (size_t turn = 0; turn < count; turn++)
            TRY(take_turn(s, turn, err));
    for (size_t i = 0; i < count; i++) {
        json_t *answer = NULL;
        TRY(ask(s, i, SWEEP_PROBE, &answer, err));
        sweep_process_end(&s->processes[i]);
        if (json_object_update_new(json_array_get(s->trials, i), answer) != 0)
            return error_memory(err);
    }
    return DROVER_OK;
}

static drover_status add_timings(const sweep *s, const sweep_workload *workload, drover_error *err) {
    json_t *timings = machine_record(s->job);
    drover_status status = json_object_update_new(timings, json_pack("{ss sO}", "unit", workload->unit,
                                                                     "trials", s->trials)) != 0
                               ? error_memory(err)
                               : outputs_add_json(s->job, "timings.json", timings, err);
    json_decref(timings);
    return status;
}

drover_status job_run_sweep(job_context *job, drover_error *err) {
    const Drover__SweepJob *spec = job_spec(job)->sweep;
    if (!spec->work || !spec->rounds || spec->work->batch_size == 0 || spec->rounds->repeats == 0 ||
        spec->n_settings == 0 || spec->settings[0]->precision != DROVER__PRECISION__PRECISION_FP32)
        return error_input(err, "the sweep job is malformed");
    const sweep_workload *workload = sweep_find_workload(spec->work->workload);
    if (!workload)
        return error_input(err, "this worker has no workload called '%s'", spec->work->workload);
    sweep s = {.job = job, .spec = spec, .progress = DROVER__PROGRESS__INIT};
    s.processes = ARENA_NEW(job_memory(job), sweep_process, spec->n_settings);
    if (!s.processes)
        return error_memory(err);
    /* What is resident here would count towards every trial's peak. */
    job_unload(job);
    malloc_trim(0);

    s.trials = json_array();
    drover_status status = run_trials(&s, err);
    for (size_t i = 0; i < spec->n_settings; i++)
        sweep_process_end(&s.processes[i]);
    if (status == DROVER_OK)
        status = add_timings(&s, workload, err);
    json_decref(s.trials);
    return status;
}
