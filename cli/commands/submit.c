#include <inttypes.h>

#include "cli/commands/commands.h"
#include "cli/experiment.h"
#include "cli/interrupt.h"
#include "cli/output/output.h"
#include "common/log.h"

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

static drover_status submit(const cli_args *args, drover_error *err) {
    session_options options = {.check = interrupt_check};
    session *s = NULL;
    bool dry_run = args_has(args, "dry-run");
    if (!dry_run) {
        TRY(experiment_join_path(args, &options.join_path, err));
        TRY(session_open(&options, &s, err));
    }
    experiment e;
    drover_status status = experiment_load(args, &e, err);
    if (status == DROVER_OK) {
        interrupt_catch();
        status = dry_run ? DROVER_OK : send_and_wait(args, &e, s, err);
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
    .options = (const cli_option[]){OPTION_JOIN,
                                    {"wait", NULL, "Also show progress, and write the output folder"},
                                    OPTION_SET,
                                    OPTION_PRESET,
                                    OPTION_DRY_RUN,
                                    OPTION_JSON,
                                    {0}},
    .run = submit,
};
