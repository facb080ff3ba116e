/* A worker process: the thin shell that gives the agent its links, its clock, its signals and its executor.
 */
#ifndef DROVER_WORKER_WORKER_H
#define DROVER_WORKER_WORKER_H

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "proto/schemas/needs.pb-c.h"
#include "proto/transport/address.h"

#define WORKER_MAX_SLOTS 256
#define WORKER_MAX_GPUS 64
#define WORKER_AUTO_SLOTS UINT32_MAX

/* Zero or NULL is each field's default. */
typedef struct {
    const char *join_path; /* required; read again if the coordinator refuses its key */
    const char *name;      /* default: the host's */
    uint32_t threads;      /* these two default to what CPU affinity and cgroups allow */
    uint64_t memory_bytes;
    uint32_t slots; /* WORKER_AUTO_SLOTS, or how many jobs share those two; default 1 */
    Drover__Label **labels;
    size_t label_count;
    char **gpus;
    size_t gpu_count;
    const char *cache_dir; /* required without `blobs_dir` */
    uint64_t cache_bytes;
    const char *blobs_dir; /* the coordinator's own store, for a worker on its machine: nothing is sent */
    const net_address *peer_listen; /* where to listen for other workers; default: nowhere */
    bool allow_commands;
    int64_t idle_timeout_ms, time_limit_ms;
} worker_options;

/* Serves until SIGTERM, a drain or a limit, which is success, or until SIGINT or a lasting refusal. Call it
 * once, on the main thread. */
drover_status worker_run(const worker_options *options, drover_error *err);

#endif
