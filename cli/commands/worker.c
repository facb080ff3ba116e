#include "worker/worker.h"

#include <drover/context.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "cli/amounts.h"
#include "cli/commands/commands.h"
#include "common/file.h"
#include "common/log.h"
#include "common/text.h"
#include "proto/codec.h"
#include "worker/executor/executor.h"

#define DEFAULT_CACHE_BYTES ((uint64_t)20 << 30)
#define MAX_NAME_BYTES 64

static drover_status find_cache(char path[PATH_MAX], drover_error *err) {
    return path_in_cache(path, "worker", err) == DROVER_OK ? DROVER_OK
                                                           : error_wrap(err, "the worker needs --cache DIR");
}

static drover_status read_peer_listen(const cli_args *args, arena *memory, worker_options *options,
                                      drover_error *err) {
    const char *text = args_text(args, "peer-listen");
    if (!text)
        return DROVER_OK;
    net_address *address = ARENA_NEW(memory, net_address, 1);
    if (!(options->peer_listen = address))
        return error_memory(err);
    return address_parse(text, address, err) == DROVER_OK ? DROVER_OK : error_wrap(err, "--peer-listen");
}

static drover_status read_options(const cli_args *args, arena *memory, worker_options *options,
                                  drover_error *err) {
    uint64_t idle_timeout_ms = 0, time_limit_ms = 0;
    TRY(args_require(args, "join", &options->join_path, err));
    TRY(args_u32(args, "threads", 1, DROVER_MAX_THREADS, &options->threads, err));
    TRY(amount_slots(args, &options->slots, err));
    TRY(amount_labels(args, memory, &options->labels, &options->label_count, err));
    TRY(amount_gpus(args, memory, &options->gpus, &options->gpu_count, err));
    TRY(amount_bytes(args, "memory", &options->memory_bytes, err));
    TRY(amount_bytes(args, "cache-size", &options->cache_bytes, err));
    TRY(amount_ms(args, "idle-timeout", &idle_timeout_ms, err));
    TRY(amount_ms(args, "time-limit", &time_limit_ms, err));
    options->idle_timeout_ms = (int64_t)idle_timeout_ms;
    options->time_limit_ms = (int64_t)time_limit_ms;
    TRY(read_peer_listen(args, memory, options, err));
    options->name = args_text(args, "name");
    options->cache_dir = args_text(args, "cache");
    options->blobs_dir = args_text(args, "blobs");
    options->allow_commands = args_has(args, "allow-commands");
    if (options->name && (!text_is_name(options->name) || strlen(options->name) > MAX_NAME_BYTES))
        return error_input(err,
                           "--name \"%s\" must start with a letter or a digit, and hold at most %d of those, "
                           "'_', '-' and '.'",
                           options->name, MAX_NAME_BYTES);
    return DROVER_OK;
}

static drover_status serve(const cli_args *args, arena *memory, drover_error *err) {
    pid_t parent = getppid();
    worker_options options = {.cache_bytes = DEFAULT_CACHE_BYTES};
    char cache[PATH_MAX];
    TRY(read_options(args, memory, &options, err));
    if (!options.cache_dir && !options.blobs_dir) {
        TRY(find_cache(cache, err));
        options.cache_dir = cache;
    }
    if (args_has(args, "exit-with-parent")) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
            return error_set(err, DROVER_ERROR_FAILED, "the worker's parent has gone");
        /* The parent shows the progress. */
        if (!getenv("DROVER_LOG"))
            log_set_level(LOG_LEVEL_WARNING);
    }
    log_set_timestamps(true);
    return worker_run(&options, err);
}

static drover_status run_worker(const cli_args *args, drover_error *err) {
    arena memory = {0};
    drover_status status = serve(args, &memory, err);
    arena_free(&memory);
    return status;
}

const cli_command cli_worker = {
    .name = "worker",
    .operands = "",
    .summary = "Join a coordinator and run its jobs",
    .details = "SIGTERM or Ctrl-C checkpoints its jobs and hands them back; a second Ctrl-C leaves at once.\n"
               "Sizes take K, M, G or T, and times s, m, h or d.",
    .example = "drover worker --join worker.join --idle-timeout 10m",
    .options =
        (const cli_option[]){
            {"join", "FILE", "The coordinator's worker.join"},
            {"name", "NAME", "What to call this worker (default: the host name)"},
            {"slots", "N|auto",
             "How many jobs to run at once, which share the threads and memory (default: 1)"},
            {"threads", "N", "Threads for its jobs (default: what CPU affinity and cgroups allow)"},
            {"memory", "SIZE", "Memory for its jobs (default: what cgroups and the machine allow)"},
            {"label", "KEY=VALUE", "A label that jobs can ask for; repeatable"},
            {"gpus", "LIST", "The GPUs to give to commands that ask for some, as in 0,1"},
            {"cache", "DIR", "Where to keep models and data (default: ~/.cache/drover/worker)"},
            {"cache-size", "SIZE", "The most to keep there (default: 20G)"},
            {"peer-listen", "HOST:PORT",
             "Exchange models and gradients with other workers directly; port 0 picks one"},
            {"allow-commands", NULL, "Take command jobs, which run a submitter's own programs"},
            {"idle-timeout", "TIME", "Leave after this long without a job"},
            {"time-limit", "TIME", "Hand back any jobs and leave after this long"},
            {"blobs", "DIR", NULL},
            {"exit-with-parent", NULL, NULL},
            {0},
        },
    .run = run_worker,
};

static drover_status run_executor(const cli_args *args, drover_error *err) {
    (void)args;
    return executor_main(err);
}

const cli_command cli_executor = {.name = "executor", .operands = "", .example = "", .run = run_executor};
