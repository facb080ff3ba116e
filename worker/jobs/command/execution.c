#include "worker/jobs/command/execution.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"

#define GRACE_S 5 /* from SIGTERM to SIGKILL */
#define TICK_MS 50
#define READ_BYTES 65536
/* More than a pipe holds, yet bounded: a process that left the group may go on writing. */
#define LAST_READS 32
#define QUOTED_LINE_BYTES 400

enum { STANDARD_OUTPUT, STANDARD_ERROR, GUARD, FD_COUNT };

/* Reads once from each stream that is open, and marks those that end. Returns whether it read anything. */
static bool read_output(struct pollfd fds[FD_COUNT], command_execution *e) {
    bool any = false;
    for (size_t i = STANDARD_OUTPUT; i <= STANDARD_ERROR; i++) {
        char data[READ_BYTES];
        ssize_t got = fds[i].fd < 0 ? 0 : read(fds[i].fd, data, sizeof data);
        if (got > 0)
            command_output_add(&e->output, data, (size_t)got);
        else if (got == 0 || (errno != EAGAIN && errno != EINTR))
            fds[i].fd = -1;
        if (got > 0 && i == STANDARD_OUTPUT)
            command_metrics_add(&e->metrics, data, (size_t)got);
        any |= got > 0;
    }
    return any;
}

static void attend(struct pollfd fds[FD_COUNT], command_process *process, command_execution *e) {
    poll(fds, FD_COUNT, TICK_MS);
    read_output(fds, e);
    command_process_listen(process);
    command_output_log(&e->output, false);
}

/* Returns whether the program ended by itself. */
static bool supervise(job_context *job, command_process *process, command_execution *e) {
    struct pollfd fds[FD_COUNT] = {{process->output_fds[0], POLLIN, 0},
                                   {process->output_fds[1], POLLIN, 0},
                                   {process->guard_fd, POLLIN, 0}};
    double timeout_s = job_spec(job)->command->timeout_s;
    double deadline_s = timeout_s > 0 ? clock_now_s() + timeout_s : INFINITY;
    while (!process->exited && !job_stopping(job) && clock_now_s() < deadline_s)
        attend(fds, process, e);
    bool by_itself = process->exited;
    if (!by_itself) {
        command_process_terminate(process);
        /* A shell dies at once, so the wait is for its children too. */
        for (deadline_s = clock_now_s() + GRACE_S; !process->deserted && clock_now_s() < deadline_s;)
            attend(fds, process, e);
    }
    command_process_kill(process);
    for (int i = 0; i < LAST_READS && read_output(fds, e); i++)
        continue;
    return by_itself;
}

static drover_status judge(job_context *job, const command_execution *e, bool by_itself, drover_error *err) {
    /* A batch system that ends a job signals its processes one by one, and the program may be the first. */
    bool terminated = by_itself && e->exit_status == 128 + SIGTERM;
    for (int waited_ms = 0; terminated && waited_ms < 1000 && !job_stopping(job); waited_ms += TICK_MS)
        clock_sleep_ms(TICK_MS);
    /* A program that was signalled may exit 0 with its work half done. */
    if (job_stopping(job))
        return error_set(err, DROVER_ERROR_INTERRUPTED, "the command was stopped");
    if (!by_itself) {
        return error_set(err, DROVER_ERROR_FAILED, "%s timed out after %g s (timeout_s) and was killed",
                         e->argv[0], job_spec(job)->command->timeout_s);
    }
    if (WIFSIGNALED(e->usage.wait_status)) {
        int number = WTERMSIG(e->usage.wait_status);
        return error_set(err, DROVER_ERROR_FAILED, "%s was killed by signal %d (%s)", e->argv[0], number,
                         strsignal(number));
    }
    if (e->exit_status != 0)
        return error_set(err, DROVER_ERROR_FAILED, "%s exited with status %d", e->argv[0], e->exit_status);
    return DROVER_OK;
}

drover_status command_execute(job_context *job, command_execution *e, drover_error *err) {
    command_metrics_free(&e->metrics);
    uint64_t printed_before = e->output.size;
    command_process process;
    drover_status status = command_process_start(&process, e->argv, e->environment, e->folder, err);
    bool by_itself = status == DROVER_OK && supervise(job, &process, e);
    command_process_end(&process);
    TRY(status);
    TRY(command_metrics_finish(&e->metrics, err));
    e->usage = process.usage;
    int wait_status = process.usage.wait_status;
    e->exit_status = WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);

    status = judge(job, e, by_itself, err);
    buffer line = {0};
    if (status == DROVER_ERROR_FAILED)
        command_output_last_line(&e->output, printed_before, &line);
    if (line.size > 0)
        error_write(err, status, "%s, after printing: %.*s", err->message, QUOTED_LINE_BYTES, line.data);
    buffer_free(&line);
    return status;
}
