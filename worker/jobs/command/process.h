/* One execution of a user's program, in a process group that cannot outlive this process.
 *
 * The group's leader is a guard: a forked child that starts the program, times it, and kills the group when
 * its socket to this process closes, as it does even after SIGKILL. It does nothing else, so no output delays
 * the clock; and it is small, which matters because Linux counts the peak memory of whoever calls exec as the
 * new program's. */
#ifndef DROVER_WORKER_JOBS_COMMAND_PROCESS_H
#define DROVER_WORKER_JOBS_COMMAND_PROCESS_H

#include <stdbool.h>
#include <sys/types.h>

#include "common/error.h"

/* CPU time counts the descendants that were waited for, and the peak is that of the largest of them. */
typedef struct {
    int wait_status;
    double wall_s, cpu_s, peak_rss_mb;
} command_usage;

typedef struct {
    pid_t guard, program;
    int guard_fd;      /* readable when command_process_listen has news */
    int output_fds[2]; /* its standard output and error, which do not block */
    bool exited;       /* the program has; until then `usage` says that SIGKILL ended it */
    bool deserted;     /* so have all its descendants */
    command_usage usage;
} command_process;

/* Its standard input is empty. Call command_process_end afterwards, even after a failure. The caller must
 * have no other thread. */
drover_status command_process_start(command_process *process, char **argv, char **environment,
                                    const char *folder, drover_error *err);
void command_process_listen(command_process *process);
/* Sends SIGTERM to the group. */
void command_process_terminate(const command_process *process);
/* Kills whatever is left of the group. What it wrote can still be read. */
void command_process_kill(command_process *process);
void command_process_end(command_process *process);

#endif
