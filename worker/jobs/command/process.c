#include "worker/jobs/command/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"
#include "worker/child.h"

/* ---- The guard. It sends a launch, then a command_usage, and then closes its side once it has no child.
 * ---- */

#define GUARD_FD 3

typedef struct {
    pid_t program;
    int failure; /* an errno, or 0 */
} launch;

static int spawn(pid_t *program, char **argv, double *started_s) {
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    *started_s = clock_now_s();
    return posix_spawnp(program, argv[0], NULL, &attributes, argv, environ);
}

static double seconds_of(struct timeval time) {
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

static void reap_children(pid_t program, double started_s) {
    int wait_status;
    struct rusage used;
    pid_t child;
    while ((child = wait4(-1, &wait_status, WNOHANG, &used)) > 0) {
        command_usage usage;
        memset(&usage, 0, sizeof usage);
        usage.wall_s = clock_now_s() - started_s;
        usage.wait_status = wait_status;
        usage.cpu_s = seconds_of(used.ru_utime) + seconds_of(used.ru_stime);
        usage.peak_rss_mb = (double)used.ru_maxrss / 1024;
        if (child == program)
            fd_write_all(GUARD_FD, &usage, sizeof usage);
    }
    if (child < 0)
        shutdown(GUARD_FD, SHUT_WR);
}

static _Noreturn void keep_guard(int socket_fd, const int writing_fds[2], char **argv, const char *folder) {
    if (setpgid(0, 0) != 0 || dup2(writing_fds[0], STDOUT_FILENO) < 0 ||
        dup2(writing_fds[1], STDERR_FILENO) < 0 || dup2(open("/dev/null", O_RDONLY), STDIN_FILENO) < 0 ||
        dup2(socket_fd, GUARD_FD) < 0 || fcntl(GUARD_FD, F_SETFD, FD_CLOEXEC) != 0)
        _exit(1);
    closefrom(GUARD_FD + 1);
    prctl(PR_SET_NAME, "drover-guard");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    struct pollfd fds[2] = {{GUARD_FD, POLLIN, 0}, {signalfd(-1, &children, SFD_CLOEXEC), POLLIN, 0}};

    launch started = {0};
    double started_s = 0;
    started.failure = fds[1].fd < 0 || chdir(folder) != 0 ? errno : spawn(&started.program, argv, &started_s);
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    fd_write_all(GUARD_FD, &started, sizeof started);
    struct signalfd_siginfo unused;
    while (!started.failure && poll(fds, 2, -1) >= 0 && !fds[0].revents &&
           read(fds[1].fd, &unused, sizeof unused) > 0)
        reap_children(started.program, started_s);
    /* The program may have made a group of its own, as timeout(1) does. */
    if (!started.failure)
        kill(-started.program, SIGKILL);
    kill(0, SIGKILL);
    _exit(1);
}

/* ---- Its parent ---- */

static void close_if_open(int *fd) {
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* These two return an errno, or 0. */
static int open_pipes(command_process *process, int writing_fds[2]) {
    for (size_t i = 0; i < 2; i++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) != 0)
            return errno;
        process->output_fds[i] = ends[0];
        writing_fds[i] = ends[1];
        if (fcntl(ends[0], F_SETFL, O_NONBLOCK) != 0)
            return errno;
    }
    return 0;
}

static int start_guard(command_process *process, const int writing_fds[2], char **argv, char **environment,
                       const char *folder) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return errno;
    /* The guard is born with every signal blocked, since a program may signal its whole group. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t guard = fork();
    if (guard == 0) {
        environ = environment; /* The program is looked for on its own PATH. */
        keep_guard(ends[1], writing_fds, argv, folder);
    }
    int failure = guard < 0 ? errno : 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    close(ends[1]);
    process->guard_fd = ends[0];
    process->guard = guard > 0 ? guard : 0;
    return failure;
}

drover_status command_process_start(command_process *process, char **argv, char **environment,
                                    const char *folder, drover_error *err) {
    *process = (command_process){.guard_fd = -1, .output_fds = {-1, -1}, .usage.wait_status = SIGKILL};
    int writing_fds[2] = {-1, -1};
    launch started = {.failure = open_pipes(process, writing_fds)};
    if (!started.failure)
        started.failure = start_guard(process, writing_fds, argv, environment, folder);
    close_if_open(&writing_fds[0]);
    close_if_open(&writing_fds[1]);
    /* Nothing comes if the program has already killed its group, which command_process_listen then finds. */
    if (!started.failure)
        fd_read_all(process->guard_fd, &started, sizeof started);
    if (started.failure)
        return error_set(err, DROVER_ERROR_IO, "cannot run %s: %s", argv[0], strerror(started.failure));
    process->program = started.program;
    return DROVER_OK;
}

void command_process_listen(command_process *process) {
    command_usage usage;
    ssize_t got = recv(process->guard_fd, &usage, sizeof usage, MSG_DONTWAIT);
    if (got == sizeof usage)
        process->usage = usage;
    process->deserted |= got == 0;
    process->exited |= got >= 0;
}

static void signal_groups(const command_process *process, int number) {
    if (process->program > 0)
        kill(-process->program, number);
    kill(-process->guard, number);
}

void command_process_terminate(const command_process *process) {
    signal_groups(process, SIGTERM);
    signal_groups(process, SIGCONT);
}

void command_process_kill(command_process *process) {
    if (process->guard == 0)
        return;
    signal_groups(process, SIGKILL);
    kill(process->guard, SIGKILL);
    child_reap(process->guard, NULL);
    process->guard = 0;
}

void command_process_end(command_process *process) {
    command_process_kill(process);
    close_if_open(&process->guard_fd);
    close_if_open(&process->output_fds[0]);
    close_if_open(&process->output_fds[1]);
}
