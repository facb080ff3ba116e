#include "cli/local_run.h"

#include <inttypes.h>

#include "cli/amounts.h"
#include "cli/interrupt.h"
#include "cli/local_cluster.h"
#include "client/output_lock.h"
#include "common/clock.h"
#include "common/log.h"
#include "worker/machine.h"

static drover_status await_workers(session *s, uint32_t count, drover_error *err) {
    for (;; clock_sleep_ms(5)) {
        arena memory = {0};
        Drover__WorkersRequest request = DROVER__WORKERS_REQUEST__INIT;
        const Drover__WorkersReply *reply = SESSION_CALL(s, &request, workers_reply, &memory, err);
        bool failed = !reply, ready = reply && reply->n_workers >= count;
        arena_free(&memory);
        if (failed || ready)
            return failed ? error_status(err) : DROVER_OK;
    }
}

/* No other worker will ever join, so a job that these cannot take would wait for ever. */
static drover_status refuse_unplaceable(session *s, uint64_t run, arena *memory, drover_error *err) {
    Drover__RunStatus *status;
    TRY(session_run_status(s, run, 0, 0, memory, &status, err));
    for (size_t i = 0; i < status->n_waits; i++) {
        if (!status->waits[i]->unplaceable)
            continue;
        Drover__CancelRequest cancel = DROVER__CANCEL_REQUEST__INIT;
        cancel.run = run;
        SESSION_CALL(s, &cancel, status_reply, memory, err);
        return error_input(err, "%s cannot run on this machine: %s", status->waits[i]->example,
                           status->waits[i]->reason);
    }
    return DROVER_OK;
}

drover_status local_submit(session *s, const preparation *prepared, uint64_t *run, drover_error *err) {
    bool resumed;
    TRY(session_submit(s, prepared, true, run, &resumed, err));
    arena memory = {0};
    drover_status status = refuse_unplaceable(s, *run, &memory, err);
    arena_free(&memory);
    if (status == DROVER_OK && resumed)
        log_info("resuming run %" PRIu64, *run);
    return status;
}

/* Here, since the workers' own complaints would go only to their log. */
static drover_status check_worker_options(const cli_args *args, drover_error *err) {
    TRY(amount_slots(args, &(uint32_t){0}, err));
    TRY(amount_bytes(args, "memory", &(uint64_t){0}, err));
    arena memory = {0};
    Drover__Label **labels;
    char **gpus;
    size_t count;
    drover_status status = amount_labels(args, &memory, &labels, &count, err);
    if (status == DROVER_OK)
        status = amount_gpus(args, &memory, &gpus, &count, err);
    arena_free(&memory);
    return status;
}

static drover_status read_options(const cli_args *args, uint32_t workers, local_options *options,
                                  drover_error *err) {
    *options = (local_options){.state_dir = args_text(args, "state"),
                               .http = args_text(args, "http"),
                               .workers = workers,
                               .slots = args_text(args, "slots"),
                               .memory = args_text(args, "memory"),
                               .gpus = args_text(args, "gpus"),
                               .allow_commands = args_has(args, "allow-commands")};
    options->label_count = args_all(args, "label", options->labels);
    TRY(check_worker_options(args, err));
    TRY(args_u32(args, "workers", 1, LOCAL_MAX_WORKERS, &options->workers, err));
    uint32_t cores = machine_read_limits().threads;
    options->threads = cores > options->workers ? cores / options->workers : 1;
    return args_u32(args, "threads", 1, DROVER_MAX_THREADS, &options->threads, err);
}

drover_status local_check_options(const cli_args *args, drover_error *err) {
    local_options options;
    return read_options(args, 1, &options, err);
}

drover_status local_with_session(const cli_args *args, const char *state_dir, uint32_t workers,
                                 local_call *call, void *user, drover_error *err) {
    local_options options;
    TRY(read_options(args, workers, &options, err));
    if (!options.state_dir)
        options.state_dir = state_dir;
    interrupt_catch();
    local_cluster cluster;
    session *s = NULL;
    drover_status status = local_cluster_start(&cluster, &options, err);
    session_options local = {.join_path = cluster.client_join,
                             .local_blobs = cluster.blobs,
                             .check = local_cluster_check,
                             .user = &cluster};
    if (status == DROVER_OK)
        status = session_open(&local, &s, err);
    if (status == DROVER_OK)
        status = await_workers(s, options.workers, err);
    if (status == DROVER_OK)
        status = call(args, s, user, err);
    if (status == DROVER_ERROR_INTERRUPTED)
        log_info("saving checkpoints; interrupt again to stop at once");
    session_close(s);
    local_cluster_stop(&cluster);
    if (status == DROVER_ERROR_INTERRUPTED)
        return error_set(err, status, "interrupted; run the same command again to resume");
    return status;
}

static drover_status drive(const cli_args *args, session *s, void *user, drover_error *err) {
    const preparation *prepared = user;
    uint64_t run;
    output_lock lock;
    TRY(output_lock_take(&lock, prepared->submission->output_dir, OUTPUT_AWAITED, err));
    drover_status status = local_submit(s, prepared, &run, err);
    if (status == DROVER_OK)
        status = experiment_finish(s, run, prepared->submission->output_dir, args_has(args, "json"), err);
    output_lock_release(&lock);
    return status;
}

static uint32_t largest_team(const Drover__Submission *submission) {
    uint32_t size = 1;
    for (size_t i = 0; i < submission->n_variants; i++)
        size = submission->variants[i]->team_size > size ? submission->variants[i]->team_size : size;
    return size;
}

drover_status local_run(const cli_args *args, const experiment *e, drover_error *err) {
    char state_dir[PATH_MAX];
    if (args_has(args, "dry-run"))
        return DROVER_OK;
    TRY(path_join(state_dir, e->prepared.submission->output_dir, ".drover", err));
    return local_with_session(args, state_dir, largest_team(e->prepared.submission), drive,
                              (void *)&e->prepared, err);
}
