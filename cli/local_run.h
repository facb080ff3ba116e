/* Runs on this machine, through a coordinator and workers that last as long as the command. */
#ifndef DROVER_CLI_LOCAL_RUN_H
#define DROVER_CLI_LOCAL_RUN_H

#include "cli/experiment.h"

#define OPTION_WORKERS                                                                                       \
    { "workers", "N", "Worker processes (default: 1, or one tensor-parallel team)" }
#define OPTION_THREADS                                                                                       \
    { "threads", "N", "Threads of each worker (default: an equal share of the cores)" }

/* So that a slip in them is reported before models and data are read. */
drover_status local_check_options(const cli_args *args, drover_error *err);

typedef drover_status local_call(const cli_args *args, session *s, void *user, drover_error *err);

/* Starts the cluster as the command's options ask, with its state in `state_dir` unless --state names
 * another, and so many `workers` unless --workers does. Once the workers have joined it runs `call`, and then
 * stops them all. */
drover_status local_with_session(const cli_args *args, const char *state_dir, uint32_t workers,
                                 local_call *call, void *user, drover_error *err);

/* Submits, or resumes the same unfinished run. A job that no worker can take is an error. */
drover_status local_submit(session *s, const preparation *prepared, uint64_t *run, drover_error *err);

/* All of `drover run` after experiment_load; nothing under --dry-run. */
drover_status local_run(const cli_args *args, const experiment *e, drover_error *err);

#endif
