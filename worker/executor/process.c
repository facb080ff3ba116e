#include "worker/executor/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "common/clock.h"
#include "worker/child.h"

static int spawn(pid_t *pid, int socket_fd) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    /* In a group of its own, a terminal's Ctrl-C reaches it only through the worker. */
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    char *argv[] = {"drover", "executor", NULL};
    int failure = posix_spawn_file_actions_adddup2(&actions, socket_fd, CHANNEL_EXECUTOR_FD);
    if (!failure)
        failure = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    /* This is the worker's own program, even if an upgrade has replaced the file. */
    if (!failure)
        failure = posix_spawn(pid, "/proc/self/exe", &actions, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

drover_status executor_spawn(executor_process *process, const Drover__ExecutorSetup *setup,
                             drover_error *err) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return error_errno(err, "cannot make a socket for the executor");
    int failure = spawn(&process->pid, ends[1]);
    close(ends[1]);
    if (failure) {
        close(ends[0]);
        process->pid = 0;
        return error_set(err, DROVER_ERROR_IO, "cannot start the executor: %s", strerror(failure));
    }
    process->link = (channel){.fd = ends[0]};
    channel_send(&process->link, CHANNEL_MESSAGE(SETUP, .setup = (Drover__ExecutorSetup *)setup));
    return DROVER_OK;
}

bool executor_has_exited(const executor_process *process) {
    return child_has_exited(process->pid);
}

void executor_begin_watch(executor_process *process) {
    process->look_ms = clock_now_ms() + 1000;
    process->cpu_ns = -1;
    process->still_s = 0;
}

uint32_t executor_still_s(executor_process *process) {
    if (clock_now_ms() < process->look_ms)
        return process->still_s;
    clockid_t clock;
    struct timespec used = {0};
    bool known = clock_getcpuclockid(process->pid, &clock) == 0 && clock_gettime(clock, &used) == 0;
    int64_t cpu_ns = (int64_t)used.tv_sec * 1000000000 + used.tv_nsec;
    process->still_s = known && cpu_ns == process->cpu_ns ? process->still_s + 1 : 0;
    process->cpu_ns = cpu_ns;
    process->look_ms = clock_now_ms() + 1000;
    return process->still_s;
}

void executor_end(executor_process *process, int grace_ms, drover_error *cause) {
    if (process->pid == 0)
        return;
    channel_close(&process->link);
    for (int64_t deadline_ms = clock_now_ms() + grace_ms;
         clock_now_ms() < deadline_ms && !executor_has_exited(process);)
        clock_sleep_ms(1);
    kill(-process->pid, SIGKILL);
    int status = 0;
    child_reap(process->pid, &status);
    process->pid = 0;
    if (WIFSIGNALED(status))
        error_write(cause, DROVER_ERROR_IO, "the executor was killed by signal %d (%s)%s", WTERMSIG(status),
                    strsignal(WTERMSIG(status)),
                    WTERMSIG(status) == SIGKILL ? "; the machine may have run out of memory" : "");
    else
        error_write(cause, DROVER_ERROR_IO, "the executor exited with status %d", WEXITSTATUS(status));
}
