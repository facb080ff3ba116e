/* Waiting for a child process. */
#ifndef DROVER_WORKER_CHILD_H
#define DROVER_WORKER_CHILD_H

#include <errno.h>
#include <stdbool.h>
#include <sys/wait.h>

/* It is left unreaped, so that its number cannot become another group's. */
static inline bool child_has_exited(pid_t pid) {
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

/* `wait_status` may be NULL. */
static inline void child_reap(pid_t pid, int *wait_status) {
    while (waitpid(pid, wait_status, 0) < 0 && errno == EINTR)
        continue;
}

#endif
