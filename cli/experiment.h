/* What the commands that start a run, or talk of one, have in common. */
#ifndef DROVER_CLI_EXPERIMENT_H
#define DROVER_CLI_EXPERIMENT_H

#include "cli/args.h"
#include "client/session.h"

#define OPTION_JOIN                                                                                          \
    { "join", "FILE", "The coordinator's client.join (default: $DROVER_JOIN)" }
#define OPTION_JSON                                                                                          \
    { "json", NULL, "Print the result as JSON" }
#define OPTION_SET                                                                                           \
    { "set", "KEY=VALUE", "Override a config key, as in experiment.seed=1; repeatable" }
#define OPTION_PRESET                                                                                        \
    { "preset", "NAME", "Apply one of the config's presets" }
#define OPTION_DRY_RUN                                                                                       \
    { "dry-run", NULL, "Check the config, models and data, show the plan, and run nothing" }

typedef struct {
    config_set configs;
    preparation prepared;
} experiment;

/* Reads the config that is the command's operand, with its models and data. Under --dry-run it also prints
 * the preview. On failure there is nothing to free. */
drover_status experiment_load(const cli_args *args, experiment *e, drover_error *err);
/* The same for a config that a command wrote: `text`, unless NULL, stands for the file `name`. */
drover_status experiment_load_text(const cli_args *args, const char *name, const char *text, experiment *e,
                                   drover_error *err);
void experiment_free(experiment *e);

/* The join file that --join or DROVER_JOIN names. */
drover_status experiment_join_path(const cli_args *args, const char **path, drover_error *err);

typedef drover_status experiment_call(const cli_args *args, session *s, arena *memory, drover_error *err);
/* Runs `call` in a session with that coordinator. */
drover_status experiment_with_session(const cli_args *args, experiment_call *call, drover_error *err);
/* Defines `name`, a cli_command's `run` that does so. */
#define SESSION_COMMAND(name, call)                                                                          \
    static drover_status name(const cli_args *args, drover_error *err) {                                     \
        return experiment_with_session(args, call, err);                                                     \
    }

/* The run that is the command's operand; 0 if there is none. */
drover_status experiment_run_operand(const cli_args *args, uint64_t *run, drover_error *err);

/* OK if the run succeeded; otherwise an error that says what became of it. */
drover_status experiment_outcome(const Drover__RunStatus *run, drover_error *err);

/* Shows the run's progress until it ends, writes its outputs, prints its results and returns its outcome. */
drover_status experiment_finish(session *s, uint64_t run, const char *folder, bool as_json,
                                drover_error *err);

#endif
