#include "worker/jobs/command/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/file.h"
#include "worker/child.h"

/* The program may make a group of its own, as timeout(1) does, so the guard is sent its number too. */
static _Noreturn void keep_guard(int lifeline_fd) {
    if (setpgid(0, 0) != 0 || dup2(lifeline_fd, STDIN_FILENO) < 0)
        _exit(1);
    closefrom(STDOUT_FILENO);
    prctl(PR_SET_NAME, "drover-guard");
    pid_t program[2];
    if (fd_read_all(STDIN_FILENO, program, sizeof program) == sizeof program[0])
        kill(-program[0], SIGKILL);
    kill(0, SIGKILL);
    _exit(1);
}

static drover_status start_guard(command_process *process, drover_error *err) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return error_errno(err, "cannot make a pipe");
    /* The guard is born with every signal blocked, since a program may signal its whole group. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t guard = fork();
    if (guard == 0)
        keep_guard(ends[0]);
    drover_status status = DROVER_OK;
    if (guard < 0 || setpgid(guard, guard) != 0)
        status = error_errno(err, "cannot start a process");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    close(ends[0]);
    process->lifeline_fd = ends[1];
    process->guard = guard > 0 ? guard : 0;
    return status;
}

static int spawn(command_process *process, char *const *argv, char *const *environment, const char *folder,
                 const int writing_fds[2]) {
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    posix_spawnattr_setpgroup(&attributes, process->guard);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    bool planned = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0) == 0 &&
                   posix_spawn_file_actions_adddup2(&actions, writing_fds[0], STDOUT_FILENO) == 0 &&
                   posix_spawn_file_actions_adddup2(&actions, writing_fds[1], STDERR_FILENO) == 0 &&
                   posix_spawn_file_actions_addchdir_np(&actions, folder) == 0;
    int failure =
        planned ? posix_spawnp(&process->program, argv[0], &actions, &attributes, argv, environment) : ENOMEM;
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

static void close_if_open(int *fd) {
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

drover_status command_process_start(command_process *process, char *const *argv, char *const *environment,
                                    const char *folder, drover_error *err) {
    *process = (command_process){.lifeline_fd = -1, .output_fds = {-1, -1}};
    TRY(start_guard(process, err));
    int writing_fds[2] = {-1, -1};
    int failure = 0;
    for (size_t i = 0; i < 2 && !failure; i++) {
        int ends[2] = {-1, -1};
        if (pipe2(ends, O_CLOEXEC) != 0 || fcntl(ends[0], F_SETFL, O_NONBLOCK) != 0)
            failure = errno;
        process->output_fds[i] = ends[0];
        writing_fds[i] = ends[1];
    }
    if (!failure)
        failure = spawn(process, argv, environment, folder, writing_fds);
    close_if_open(&writing_fds[0]);
    close_if_open(&writing_fds[1]);
    if (failure) {
        process->program = 0;
        return error_set(err, DROVER_ERROR_IO, "cannot run %s: %s", argv[0], strerror(failure));
    }
    /* This fails only if the program has already killed its group, which its exit will show. */
    fd_write_all(process->lifeline_fd, &process->program, sizeof process->program);
    return DROVER_OK;
}

bool command_process_has_exited(const command_process *process) {
    return child_has_exited(process->program);
}

static void kill_with_group(pid_t *pid, int *wait_status) {
    if (*pid == 0)
        return;
    kill(-*pid, SIGKILL);
    kill(*pid, SIGKILL);
    child_reap(*pid, wait_status);
    *pid = 0;
}

void command_process_kill(command_process *process) {
    kill_with_group(&process->guard, NULL);
    kill_with_group(&process->program, &process->wait_status);
}

void command_process_end(command_process *process) {
    command_process_kill(process);
    close_if_open(&process->lifeline_fd);
    close_if_open(&process->output_fds[0]);
    close_if_open(&process->output_fds[1]);
}
