#include "cli/experiment.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/interrupt.h"
#include "cli/output/output.h"
#include "cli/output/progress.h"
#include "cli/output/results.h"
#include "client/fetch.h"
#include "common/log.h"
#include "common/text.h"

drover_status experiment_load_text(const cli_args *args, const char *name, const char *text, experiment *e,
                                   drover_error *err) {
    const char *sets[CLI_MAX_GIVEN];
    config_options options = {.preset = args_text(args, "preset"), .sets = sets};
    options.set_count = args_all(args, "set", sets);
    *e = (experiment){0};
    TRY(text ? config_parse(name, text, strlen(text), &options, &e->configs, err)
             : config_load(name, &options, &e->configs, err));
    bool dry_run = args_has(args, "dry-run");
    drover_status status = prepare_run(&e->configs, dry_run, &e->prepared, err);
    if (status == DROVER_OK && dry_run && args_has(args, "json"))
        status =
            output_json(json_pack("{so}", "preview", json_from_text(buffer_text(&e->prepared.preview))), err);
    else if (status == DROVER_OK && dry_run)
        output_printf("%sThe config, its models and its data are in order. Nothing was run.\n",
                      buffer_text(&e->prepared.preview));
    if (status != DROVER_OK)
        experiment_free(e);
    return status;
}

drover_status experiment_load(const cli_args *args, experiment *e, drover_error *err) {
    return experiment_load_text(args, args->operands[0], NULL, e, err);
}

void experiment_free(experiment *e) {
    prepare_free(&e->prepared);
    config_free(&e->configs);
}

drover_status experiment_join_path(const cli_args *args, const char **path, drover_error *err) {
    *path = args_has(args, "join") ? args_text(args, "join") : getenv("DROVER_JOIN");
    if (!*path || !**path)
        return error_input(
            err, "%s needs --join FILE or DROVER_JOIN: the client.join in a coordinator's state folder",
            args->command->name);
    return DROVER_OK;
}

drover_status experiment_with_session(const cli_args *args, experiment_call *call, drover_error *err) {
    session_options options = {.check = interrupt_check};
    session *s;
    TRY(experiment_join_path(args, &options.join_path, err));
    TRY(session_open(&options, &s, err));
    interrupt_catch();
    arena memory = {0};
    drover_status status = call(args, s, &memory, err);
    arena_free(&memory);
    session_close(s);
    return status;
}

drover_status experiment_run_operand(const cli_args *args, uint64_t *run, drover_error *err) {
    const char *text = args->operands[0];
    *run = 0;
    if (text && (!text_to_u64(text, run) || *run == 0))
        return error_input(err, "\"%s\" is not a run's id; drover status lists them", text);
    return DROVER_OK;
}

drover_status experiment_outcome(const Drover__RunStatus *run, drover_error *err) {
    if (run->state == DROVER__RUN_STATUS__STATE__SUCCEEDED)
        return DROVER_OK;
    if (run->state == DROVER__RUN_STATUS__STATE__CANCELLED)
        return error_set(err, DROVER_ERROR_FAILED, "run %" PRIu64 " was cancelled", run->run);
    return error_set(err, DROVER_ERROR_FAILED, "run %" PRIu64 " failed: %s", run->run, run->error);
}

static drover_status finish(session *s, uint64_t run, const char *folder, bool as_json, arena *memory,
                            drover_error *err) {
    Drover__RunStatus *ended;
    const Drover__FetchReply *fetched;
    TRY(progress_follow(s, run, memory, &ended, err));
    TRY(fetch_run(s, run, &folder, memory, &fetched, err));
    TRY(results_print(folder, as_json, err));
    buffer counts = {0};
    char time[TEXT_NUMBER_BYTES];
    progress_describe_counts(ended->counts, &counts);
    log_info("\n%s, in %s. The results are in %s", buffer_text(&counts),
             text_from_duration((double)(ended->ended_unix_ms - ended->submitted_unix_ms) / 1000, time),
             folder);
    buffer_free(&counts);
    return experiment_outcome(ended, err);
}

drover_status experiment_finish(session *s, uint64_t run, const char *folder, bool as_json,
                                drover_error *err) {
    arena memory = {0};
    drover_status status = finish(s, run, folder, as_json, &memory, err);
    arena_free(&memory);
    return status;
}
