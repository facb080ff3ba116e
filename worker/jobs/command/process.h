/* A user's program, in a process group that cannot outlive this process.
 *
 * The group's leader is a guard: a forked child that does nothing but kill the group when its pipe from this
 * process closes, as it does even after SIGKILL. */
#ifndef DROVER_WORKER_JOBS_COMMAND_PROCESS_H
#define DROVER_WORKER_JOBS_COMMAND_PROCESS_H

#include <stdbool.h>
#include <sys/types.h>

#include "common/error.h"

typedef struct {
    pid_t guard, program; /* 0 once reaped */
    int lifeline_fd;
    int output_fds[2]; /* its standard output and error, which do not block */
    int wait_status;
} command_process;

/* Its standard input is empty. Call command_process_end afterwards, even after a failure. */
drover_status command_process_start(command_process *process, char *const *argv, char *const *environment,
                                    const char *folder, drover_error *err);
bool command_process_has_exited(const command_process *process);
/* Kills whatever is left of the group, and sets `wait_status`. What it wrote can still be read. */
void command_process_kill(command_process *process);
void command_process_end(command_process *process);

#endif
