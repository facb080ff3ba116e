/* The commands that act on a submitted run: wait, fetch, cancel and retry. */
#include <inttypes.h>

#include "cli/commands/commands.h"
#include "cli/experiment.h"
#include "cli/output/output.h"
#include "cli/output/progress.h"
#include "cli/output/results.h"
#include "client/fetch.h"
#include "common/log.h"
#include "proto/status.h"

static drover_status print_state(const cli_args *args, const Drover__RunStatus *run, drover_error *err) {
    if (args_has(args, "json"))
        return output_json(status_run_json(run), err);
    buffer counts = {0};
    if (run->counts)
        progress_describe_counts(run->counts, &counts);
    output_printf("run %" PRIu64 " %s: %s\n", run->run, status_run_state(run->state), buffer_text(&counts));
    buffer_free(&counts);
    return DROVER_OK;
}

static drover_status wait_for_run(const cli_args *args, session *s, arena *memory, drover_error *err) {
    uint64_t run;
    Drover__RunStatus *ended;
    TRY(experiment_run_operand(args, &run, err));
    TRY(progress_follow(s, run, memory, &ended, err));
    TRY(print_state(args, ended, err));
    return experiment_outcome(ended, err);
}

static drover_status fetch_outputs(const cli_args *args, session *s, arena *memory, drover_error *err) {
    uint64_t run;
    const char *folder = args_text(args, "output");
    const Drover__FetchReply *reply;
    TRY(experiment_run_operand(args, &run, err));
    TRY(fetch_run(s, run, &folder, memory, &reply, err));
    TRY(results_print(folder, args_has(args, "json"), err));
    log_info("\nThe results%s of run %" PRIu64 " (%s) are in %s", reply->partial ? " so far" : "", run,
             status_run_state(reply->status->state), folder);
    return DROVER_OK;
}

static bool is_ending(const Drover__RunStatus *run) {
    const Drover__JobCounts *counts = run->counts;
    bool jobs_over = counts && counts->blocked + counts->queued + counts->running == 0;
    return run->state == DROVER__RUN_STATUS__STATE__FINISHING ||
           (run->state == DROVER__RUN_STATUS__STATE__RUNNING && jobs_over);
}

static drover_status change_run(const cli_args *args, session *s, const ProtobufCMessage *request,
                                arena *memory, drover_error *err) {
    const Drover__StatusReply *reply =
        session_call(s, request, &drover__status_reply__descriptor, memory, err);
    if (!reply)
        return error_status(err);
    if (reply->n_runs == 0)
        return error_set(err, DROVER_ERROR_FAILED, "the coordinator sent no status");
    Drover__RunStatus *run = reply->runs[0];
    /* Its last state is settled only once its outputs are made. */
    while (is_ending(run))
        TRY(session_run_status(s, run->run, 0, 1000, memory, &run, err));
    return print_state(args, run, err);
}

static drover_status cancel_run(const cli_args *args, session *s, arena *memory, drover_error *err) {
    Drover__CancelRequest request = DROVER__CANCEL_REQUEST__INIT;
    TRY(experiment_run_operand(args, &request.run, err));
    return change_run(args, s, &request.base, memory, err);
}

static drover_status retry_run(const cli_args *args, session *s, arena *memory, drover_error *err) {
    Drover__RetryRequest request = DROVER__RETRY_REQUEST__INIT;
    TRY(experiment_run_operand(args, &request.run, err));
    return change_run(args, s, &request.base, memory, err);
}

SESSION_COMMAND(wait_command, wait_for_run)
SESSION_COMMAND(fetch_command, fetch_outputs)
SESSION_COMMAND(cancel_command, cancel_run)
SESSION_COMMAND(retry_command, retry_run)

static const cli_option PLAIN_OPTIONS[] = {OPTION_JOIN, OPTION_JSON, {0}};

const cli_command cli_wait = {
    .name = "wait",
    .operands = "RUN",
    .summary = "Show a run's progress until it ends",
    .details = "The exit status is 0 only if the run succeeded.",
    .example = "drover wait 3 --join client.join",
    .options = PLAIN_OPTIONS,
    .run = wait_command,
};

const cli_command cli_fetch = {
    .name = "fetch",
    .operands = "RUN",
    .summary = "Write a run's output folder, finished or not",
    .example = "drover fetch 3 --output runs/overnight --join client.join",
    .options =
        (const cli_option[]){
            OPTION_JOIN,
            {"output", "DIR",
             "Default: the config's output_dir if it lies below this folder, else runs/NAME"},
            OPTION_JSON,
            {0}},
    .run = fetch_command,
};

const cli_command cli_cancel = {
    .name = "cancel",
    .operands = "RUN",
    .summary = "Stop a run, keeping the results and checkpoints that it has",
    .example = "drover cancel 3 --join client.join",
    .options = PLAIN_OPTIONS,
    .run = cancel_command,
};

const cli_command cli_retry = {
    .name = "retry",
    .operands = "RUN",
    .summary = "Queue a run's failed, skipped and cancelled jobs again",
    .example = "drover retry 3 --join client.join",
    .options = PLAIN_OPTIONS,
    .run = retry_command,
};
