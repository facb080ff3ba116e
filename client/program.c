#include "client/program.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/file.h"

static int spawn_and_wait(const char *const *argv, const int fds[2], int *wait_status) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    bool planned = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0) == 0 &&
                   posix_spawn_file_actions_adddup2(&actions, fds[0], STDOUT_FILENO) == 0 &&
                   posix_spawn_file_actions_adddup2(&actions, fds[1], STDERR_FILENO) == 0;
    pid_t pid;
    int failure =
        planned ? posix_spawnp(&pid, argv[0], &actions, NULL, (char *const *)argv, environ) : ENOMEM;
    posix_spawn_file_actions_destroy(&actions);
    while (!failure && waitpid(pid, wait_status, 0) < 0 && errno == EINTR)
        continue;
    return failure;
}

static void take_text(int fd, buffer *out) {
    off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
    char *text = size > 0 ? buffer_push(out, (size_t)size) : NULL;
    if (text && fd_pread_all(fd, text, (size_t)size, 0) == size && text[size - 1] == '\n')
        buffer_resize(out, out->size - 1);
    if (fd >= 0)
        close(fd);
}

drover_status program_ask(const char *const *argv, buffer *answer, drover_error *err) {
    /* Files in memory, so that the program never waits for a reader. */
    int fds[2] = {memfd_create("output", MFD_CLOEXEC), memfd_create("errors", MFD_CLOEXEC)}, wait_status = 0;
    int failure = fds[0] < 0 || fds[1] < 0 ? errno : spawn_and_wait(argv, fds, &wait_status);
    buffer complaint = {0};
    take_text(fds[0], answer);
    take_text(fds[1], &complaint);
    drover_status status =
        failure       ? error_input(err, "cannot run %s: %s", argv[0], strerror(failure))
        : wait_status ? error_set(err, DROVER_ERROR_FAILED, "%s failed: %s", argv[0], buffer_text(&complaint))
                      : buffer_status(answer, err);
    buffer_free(&complaint);
    return status;
}
