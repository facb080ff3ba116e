/* The coordinator and the workers of `drover run`: this same program, as child processes.
 *
 * They have process groups of their own, so Ctrl-C reaches only the parent, which stops them in order. They
 * also end if the parent is killed. Their logs go to local.log in the state folder. */
#ifndef DROVER_CLI_LOCAL_CLUSTER_H
#define DROVER_CLI_LOCAL_CLUSTER_H

#include "cli/args.h"
#include "common/file.h"

#define LOCAL_MAX_WORKERS 256

typedef struct {
    const char *state_dir;
    const char *http; /* HOST:PORT, or NULL. */
    uint32_t workers;
    uint32_t threads; /* Of each worker. */
    /* As `drover worker` takes them, or NULL. The memory is for all workers together, and the GPUs for the
     * first. */
    const char *slots, *memory, *gpus;
    const char *labels[CLI_MAX_GIVEN];
    size_t label_count;
    bool allow_commands;
} local_options;

typedef struct {
    local_options options;
    char client_join[PATH_MAX], worker_join[PATH_MAX], blobs[PATH_MAX], log_path[PATH_MAX];
    int log_fd;
    pid_t coordinator, workers[LOCAL_MAX_WORKERS]; /* 0 where there is none. */
    uint32_t restarts_left;
} local_cluster;

/* Returns once the coordinator is listening and the workers are started. Stop it even after a failure. */
drover_status local_cluster_start(local_cluster *cluster, const local_options *options, drover_error *err);

/* Replaces workers that have died. Fails on an interrupt, if the coordinator has died, or if workers keep
 * dying. It fits session_options.check. */
drover_status local_cluster_check(void *cluster, drover_error *err);

/* Lets the workers checkpoint, unless another interrupt comes, and waits for every process. */
void local_cluster_stop(local_cluster *cluster);

#endif
