#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/experiment.h"
#include "cli/interrupt.h"
#include "cli/output/output.h"
#include "client/output_lock.h"
#include "common/log.h"
#include "common/text.h"

enum { MAX_PRIORITY = 1000000, MAX_OWNER_BYTES = 64 };

static drover_status send_and_wait(const cli_args *args, const experiment *e, session *s, drover_error *err) {
    uint64_t run;
    bool resumed, json = args_has(args, "json"), wait = args_has(args, "wait");
    TRY(session_submit(s, &e->prepared, false, &run, &resumed, err));
    /* Standard output holds one JSON value: with --wait, that is the summary. */
    if (json && wait)
        log_info("submitted run %" PRIu64, run);
    else if (json)
        TRY(output_json(json_pack("{sI}", "run", (json_int_t)run), err));
    else
        output_printf("%" PRIu64 "\n", run);
    fflush(stdout);
    drover_status status =
        wait ? experiment_finish(s, run, e->prepared.submission->output_dir, json, err) : DROVER_OK;
    if (status == DROVER_ERROR_INTERRUPTED)
        return error_set(err, status, "run %" PRIu64 " goes on; see drover wait, fetch and cancel", run);
    return status;
}

static drover_status claim_and_send(const cli_args *args, const experiment *e, session *s,
                                    drover_error *err) {
    if (!args_has(args, "wait"))
        return send_and_wait(args, e, s, err);
    const char *folder = e->prepared.submission->output_dir;
    bool existed = file_exists(folder);
    output_lock lock;
    TRY(output_lock_take(&lock, folder, OUTPUT_AWAITED, err));
    drover_status status = send_and_wait(args, e, s, err);
    output_lock_release(&lock);
    if (!existed)
        rmdir(folder); /* if nothing was written */
    return status;
}

static drover_status read_standing(const cli_args *args, session_options *options, drover_error *err) {
    const char *priority = args_text(args, "priority"), *owner = options->owner = args_text(args, "owner");
    uint64_t size = 0;
    if (priority && (!text_to_u64(priority + (*priority == '-'), &size) || size > MAX_PRIORITY))
        return error_input(err, "--priority needs a whole number from -%d to %d, not \"%s\"", MAX_PRIORITY,
                           MAX_PRIORITY, priority);
    options->priority = priority && *priority == '-' ? -(int32_t)size : (int32_t)size;
    if (owner && (!*owner || strlen(owner) > MAX_OWNER_BYTES))
        return error_input(err, "--owner needs a name of at most %d bytes", MAX_OWNER_BYTES);
    return DROVER_OK;
}

static drover_status submit(const cli_args *args, drover_error *err) {
    session_options options = {.check = interrupt_check};
    session *s = NULL;
    bool dry_run = args_has(args, "dry-run");
    TRY(read_standing(args, &options, err));
    if (!dry_run) {
        TRY(experiment_join_path(args, &options.join_path, err));
        TRY(session_open(&options, &s, err));
    }
    experiment e;
    drover_status status = experiment_load(args, &e, err);
    if (status == DROVER_OK) {
        interrupt_catch();
        status = dry_run ? DROVER_OK : claim_and_send(args, &e, s, err);
        experiment_free(&e);
    }
    session_close(s);
    return status;
}

const cli_command cli_submit = {
    .name = "submit",
    .operands = "CONFIG",
    .summary = "Send an experiment to a coordinator, and print the run's id",
    .example = "drover submit configs/quickstart.yaml --join client.join --wait",
    .options =
        (const cli_option[]){
            OPTION_JOIN,
            {"wait", NULL, "Also show progress, and write the output folder"},
            {"priority", "N", "Higher goes first, and displaces stages of a lower one (default: 0)"},
            {"owner", "NAME", "Whose share of the cluster it uses (default: the user)"},
            OPTION_SET,
            OPTION_PRESET,
            OPTION_DRY_RUN,
            OPTION_JSON,
            {0}},
    .run = submit,
};
