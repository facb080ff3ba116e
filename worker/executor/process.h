/* The worker's handle on its executor process, which leads a process group of its own.
 * Start from {.link.fd = -1}. Spawn it from the main thread: it dies with the thread that made it. */
#ifndef DROVER_WORKER_EXECUTOR_PROCESS_H
#define DROVER_WORKER_EXECUTOR_PROCESS_H

#include <sys/types.h>

#include "worker/executor/channel.h"

typedef struct {
    pid_t pid; /* 0 while there is none */
    channel link;
    int64_t look_ms; /* when executor_still_s next looks at it */
    int64_t cpu_ns;
    uint32_t still_s;
} executor_process;

drover_status executor_spawn(executor_process *process, const Drover__ExecutorSetup *setup,
                             drover_error *err);

/* Whether it has ended. Its channel cannot tell, since a child of its own may hold that open. */
bool executor_has_exited(const executor_process *process);

/* For how many seconds, since the watch began, it has used no CPU. Time in which the caller itself was
 * stopped does not count. */
void executor_begin_watch(executor_process *process);
uint32_t executor_still_s(executor_process *process);

/* Gives it `grace_ms` to end by itself, kills its group, and sets `cause` to how it ended. */
void executor_end(executor_process *process, int grace_ms, drover_error *cause);

#endif
