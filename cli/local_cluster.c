#include "cli/local_cluster.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/interrupt.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"

enum { STOP_PATIENCE_MS = 30000, RESTARTS_A_WORKER = 5, LOG_TAIL_BYTES = 2048, LOG_MAX_BYTES = 4 << 20 };

/* `output_fd` becomes the child's standard output. */
static drover_status spawn(const local_cluster *c, const char **argv, int output_fd, pid_t *pid,
                           drover_error *err) {
    /* By its real path, so that ps and top show the program's name. A rebuild may have replaced that file. */
    char self[PATH_MAX] = "";
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0 || !file_exists(self))
        snprintf(self, sizeof self, "/proc/self/exe");
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&files, output_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, c->log_fd, STDERR_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    errno = posix_spawn(pid, self, &files, &attributes, (char *const *)argv, environ);
    drover_status status = errno ? error_errno(err, "cannot start a %s", argv[1]) : DROVER_OK;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return status;
}

static drover_status start_worker(local_cluster *c, uint32_t index, drover_error *err) {
    char name[32], threads[32];
    snprintf(name, sizeof name, "local-%u", index + 1);
    snprintf(threads, sizeof threads, "%u", c->options.threads);
    const local_options *o = &c->options;
    const char *const pairs[][2] = {
        {"--join", c->worker_join},       {"--name", name},
        {"--threads", threads},           {"--blobs", c->blobs},
        {"--peer-listen", "127.0.0.1:0"}, {"--slots", o->slots},
        {"--memory", o->memory},          {"--gpus", index == 0 ? o->gpus : NULL}};
    const char *argv[2 * (ARRAY_COUNT(pairs) + CLI_MAX_GIVEN) + 5] = {"drover", "worker",
                                                                      "--exit-with-parent"};
    size_t count = 3;
    for (size_t i = 0; i < ARRAY_COUNT(pairs) + o->label_count; i++) {
        const char *value = i < ARRAY_COUNT(pairs) ? pairs[i][1] : o->labels[i - ARRAY_COUNT(pairs)];
        if (value) {
            argv[count++] = i < ARRAY_COUNT(pairs) ? pairs[i][0] : "--label";
            argv[count++] = value;
        }
    }
    argv[count] = o->allow_commands ? "--allow-commands" : NULL;
    return spawn(c, argv, c->log_fd, &c->workers[index], err);
}

/* A child that exits with a status has said why, in the last error of the log. */
static drover_status explain_exit(const local_cluster *c, const char *who, int how, drover_error *err) {
    if (WIFSIGNALED(how))
        return error_set(err, DROVER_ERROR_FAILED, "%s was killed (%s); run again to resume", who,
                         strsignal(WTERMSIG(how)));
    char tail[LOG_TAIL_BYTES + 1] = "";
    off_t size = lseek(c->log_fd, 0, SEEK_END);
    fd_pread_all(c->log_fd, tail, LOG_TAIL_BYTES,
                 size > LOG_TAIL_BYTES ? (uint64_t)size - LOG_TAIL_BYTES : 0);
    const char *cause = NULL;
    for (const char *at = tail; (at = strstr(at, "error: ")); at++)
        if (!cause || memchr(cause, '\n', (size_t)(at - cause)))
            cause = at + strlen("error: ");
    if (!cause)
        return error_set(err, DROVER_ERROR_FAILED, "%s stopped; see %s", who, c->log_path);
    return error_set(err, WEXITSTATUS(how) == 2 ? DROVER_ERROR_INPUT : DROVER_ERROR_FAILED,
                     "%s stopped: %.*s", who, (int)strcspn(cause, "\n"), cause);
}

static bool has_exited(pid_t *pid, int *how) {
    if (!*pid || waitpid(*pid, how, WNOHANG) != *pid)
        return false;
    *pid = 0;
    return true;
}

drover_status local_cluster_check(void *cluster, drover_error *err) {
    local_cluster *c = cluster;
    int how;
    TRY(interrupt_check(NULL, err));
    if (has_exited(&c->coordinator, &how))
        return explain_exit(c, "the coordinator", how, err);
    for (uint32_t i = 0; i < c->options.workers; i++) {
        if (!has_exited(&c->workers[i], &how))
            continue;
        if (c->restarts_left == 0 || (WIFEXITED(how) && WEXITSTATUS(how) != 0))
            return explain_exit(c, "a worker", how, err);
        c->restarts_left--;
        TRY(start_worker(c, i, err));
    }
    return DROVER_OK;
}

/* The coordinator's last line of output starts with "listening". Any before it are for the user. */
static drover_status await_listening(local_cluster *c, int fd, drover_error *err) {
    char line[1024];
    for (size_t length = 0;;) {
        TRY(local_cluster_check(c, err));
        struct pollfd readable = {.fd = fd, .events = POLLIN};
        if (poll(&readable, 1, 100) <= 0)
            continue;
        if (read(fd, &line[length], 1) != 1) {
            clock_sleep_ms(5);
        } else if (line[length] == '\n' || ++length == sizeof line - 1) {
            line[length] = '\0';
            if (text_starts_with(line, "listening"))
                return DROVER_OK;
            log_info("%s", line);
            length = 0;
        }
    }
}

static drover_status start_coordinator(local_cluster *c, drover_error *err) {
    const char *argv[] = {"drover",
                          "coordinator",
                          "--state",
                          c->options.state_dir,
                          "--listen",
                          "127.0.0.1:0",
                          "--exit-with-parent",
                          "--local",
                          c->options.http ? "--http" : NULL,
                          c->options.http,
                          NULL};
    int output[2];
    if (pipe2(output, O_CLOEXEC) != 0)
        return error_errno(err, "cannot start a coordinator");
    drover_status status = spawn(c, argv, output[1], &c->coordinator, err);
    close(output[1]);
    if (status == DROVER_OK)
        status = await_listening(c, output[0], err);
    close(output[0]);
    return status;
}

drover_status local_cluster_start(local_cluster *c, const local_options *options, drover_error *err) {
    *c = (local_cluster){
        .options = *options, .log_fd = -1, .restarts_left = RESTARTS_A_WORKER * options->workers};
    TRY(path_join(c->client_join, options->state_dir, "client.join", err));
    TRY(path_join(c->worker_join, options->state_dir, "worker.join", err));
    TRY(path_join(c->blobs, options->state_dir, "blobs", err));
    TRY(path_join(c->log_path, options->state_dir, "local.log", err));
    TRY(file_make_folders(options->state_dir, err));
    c->log_fd = open(c->log_path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (c->log_fd < 0 || (lseek(c->log_fd, 0, SEEK_END) > LOG_MAX_BYTES && ftruncate(c->log_fd, 0) != 0))
        return error_errno(err, "cannot write %s", c->log_path);
    /* Inherited as ignored, it would leave no child to wait for. */
    signal(SIGCHLD, SIG_DFL);
    TRY(start_coordinator(c, err));
    for (uint32_t i = 0; i < options->workers; i++)
        TRY(start_worker(c, i, err));
    return DROVER_OK;
}

static void stop_all(pid_t *pids, size_t count, int64_t patience_ms) {
    int interrupts = interrupt_count() ? 1 : 0, how;
    for (size_t i = 0; i < count; i++)
        if (pids[i])
            kill(pids[i], SIGTERM);
    int64_t deadline = clock_now_ms() + patience_ms;
    for (size_t i = 0; i < count; i++) {
        while (pids[i] && !has_exited(&pids[i], &how)) {
            if (interrupt_count() > interrupts || clock_now_ms() >= deadline)
                kill(pids[i], SIGKILL);
            clock_sleep_ms(2);
        }
    }
}

void local_cluster_stop(local_cluster *c) {
    /* Without a coordinator they have nobody to hand their work to. */
    stop_all(c->workers, c->options.workers, c->coordinator ? STOP_PATIENCE_MS : 0);
    stop_all(&c->coordinator, 1, STOP_PATIENCE_MS);
    if (c->log_fd >= 0)
        close(c->log_fd);
}
