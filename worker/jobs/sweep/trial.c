#include "worker/jobs/sweep/trial.h"

#include <string.h>

#include "common/clock.h"
#include "common/file.h"
#include "worker/jobs/resident.h"
#include "worker/jobs/sweep/training.h"

static const sweep_workload *const workloads[] = {&sweep_generate,   &sweep_lora_step, &sweep_classify,
                                                  &sweep_perplexity, &sweep_seq2seq,   &sweep_resnet18};

const sweep_workload *sweep_find_workload(const char *name) {
    for (size_t i = 0; i < ARRAY_COUNT(workloads); i++)
        if (strcmp(workloads[i]->name, name) == 0)
            return workloads[i];
    return NULL;
}

static drover_status open_trial(sweep_trial *trial, const sweep_workload *workload,
                                const Drover__SweepSetting *setting, json_t **answer, drover_error *err) {
    uint32_t threads = job_spec(trial->job)->sweep->threads;
    drover_context_options options = {.threads = threads ? threads : job_worker(trial->job)->threads,
                                      .backend = (drover_backend)setting->backend};
    TRY(drover_context_create(&options, &trial->context, err));
    trial->state = arena_alloc(job_memory(trial->job), workload->state_size);
    trial->details = json_object();
    if (!trial->state || !trial->details)
        return error_memory(err);
    double started_s = clock_now_s();
    TRY(workload->open(trial, err));
    double load_s = clock_now_s() - started_s;

    drover_arithmetic used = *trial->arithmetic.kernel
                                 ? trial->arithmetic
                                 : drover_context_arithmetic(trial->context, trial->precision);
    *answer =
        json_pack("{si ss so ss ss ss ss ss sf}", "threads", (int)drover_context_threads(trial->context),
                  "kernel", drover_context_isa(trial->context), "kernel_detail", json_from_text(used.kernel),
                  "resolved_precision", drover_precision_name(trial->precision), "storage",
                  drover_dtype_name(used.storage), "arithmetic", drover_dtype_name(used.arithmetic),
                  "accumulator", drover_dtype_name(used.accumulator), "activations",
                  drover_dtype_name(used.activations), "load_s", load_s);
    return DROVER_OK;
}

static drover_status run_round(sweep_trial *trial, const sweep_workload *workload, json_t **answer,
                               drover_error *err) {
    struct sweep_training *training = trial->training;
    training->losses = json_array();
    training->windows = json_array();
    trial->units = 0;
    trial->non_finite = 0;
    trial->first_token_s = 0;

    double started_s = clock_now_s();
    TRY(workload->round(trial, err));
    double seconds = clock_now_s() - started_s;
    if (training->failed)
        return error_memory(err);
    *answer = json_pack("{sf sf sI sI sf so so}", "seconds", seconds, "first_token_s", trial->first_token_s,
                        "units", (json_int_t)trial->units, "non_finite", (json_int_t)trial->non_finite,
                        "peak_rss_mb", resident_peak_mb(), "losses", training->losses, "windows",
                        training->windows);
    return DROVER_OK;
}

static drover_status run_probe(sweep_trial *trial, const sweep_workload *workload, bool record,
                               const char *path, json_t **answer, drover_error *err) {
    sweep_probe *probe = NULL;
    json_t *quality = NULL;
    TRY(sweep_probe_open(path, record, &probe, err));
    TRY(workload->probe(trial, probe, err));
    TRY(sweep_probe_finish(probe, &quality, err));
    *answer = json_pack("{so sO}", "quality", quality, "details", trial->details);
    return DROVER_OK;
}

static bool send_answer(int socket, json_t *answer) {
    buffer line = {0};
    json_write(&line, answer, 0);
    buffer_append_byte(&line, '\n');
    bool sent = !line.failed && fd_write_all(socket, line.data, line.size);
    buffer_free(&line);
    json_decref(answer);
    return sent;
}

void sweep_trial_serve(job_context *job, const Drover__SweepSetting *setting, const char *probe_path,
                       int socket) {
    const Drover__SweepJob *spec = job_spec(job)->sweep;
    const sweep_workload *workload = sweep_find_workload(spec->work->workload);
    struct sweep_training training = {0};
    sweep_trial trial = {.job = job,
                         .work = spec->work,
                         .rounds = spec->rounds,
                         .precision = (drover_precision)setting->precision,
                         .training = &training};
    char request = 0;
    while (fd_read_all(socket, &request, 1) == 1) {
        drover_error err = {0};
        json_t *answer = NULL;
        drover_status status = DROVER_OK;
        if (request == SWEEP_OPEN) {
            status = open_trial(&trial, workload, setting, &answer, &err);
        } else if (request == SWEEP_ROUND) {
            status = run_round(&trial, workload, &answer, &err);
        } else {
            bool record = setting->precision == DROVER__PRECISION__PRECISION_FP32;
            status = run_probe(&trial, workload, record, probe_path, &answer, &err);
        }
        if (status != DROVER_OK)
            answer = json_pack("{si so}", "status", (int)status, "error", json_from_text(err.message));
        if (!send_answer(socket, answer))
            return;
    }
}
