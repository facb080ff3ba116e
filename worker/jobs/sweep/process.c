#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/log.h"
#include "worker/child.h"
#include "worker/jobs/sweep/trial.h"

#define STOP_CHECK_MS 200
#define READ_BYTES 4096

drover_status sweep_process_start(sweep_process *process, job_context *job,
                                  const Drover__SweepSetting *setting, const char *probe_path,
                                  drover_error *err) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return error_errno(err, "cannot make a socket for a trial");
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        close(ends[0]);
        log_set_sink(NULL, NULL); /* The parent's sink writes to the parent's socket. */
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
            sweep_trial_serve(job, setting, probe_path, ends[1]);
        _exit(0);
    }
    drover_status status = pid < 0 ? error_errno(err, "cannot start a trial") : DROVER_OK;
    close(ends[1]);
    if (status != DROVER_OK) {
        close(ends[0]);
        return status;
    }
    *process = (sweep_process){pid, ends[0]};
    return DROVER_OK;
}

/* Returns its wait status. */
static int reap(sweep_process *process) {
    int status = 0;
    kill(process->pid, SIGKILL);
    child_reap(process->pid, &status);
    close(process->socket);
    *process = (sweep_process){0};
    return status;
}

void sweep_process_end(sweep_process *process) {
    if (process->pid > 0)
        reap(process);
}

static drover_status report_death(sweep_process *process, drover_error *err) {
    int status = reap(process);
    if (!WIFSIGNALED(status))
        return error_set(err, DROVER_ERROR_IO, "its process ended with status %d", WEXITSTATUS(status));
    return error_set(err, DROVER_ERROR_IO, "its process died of signal %d%s", WTERMSIG(status),
                     WTERMSIG(status) == SIGKILL ? ", perhaps for lack of memory" : "");
}

static drover_status read_line(sweep_process *process, job_context *job, buffer *line, drover_error *err) {
    while (line->size == 0 || line->data[line->size - 1] != '\n') {
        if (job_stopping(job))
            return error_set(err, DROVER_ERROR_INTERRUPTED, "stopped");
        if (poll(&(struct pollfd){.fd = process->socket, .events = POLLIN}, 1, STOP_CHECK_MS) <= 0)
            continue;
        char piece[READ_BYTES];
        ssize_t size = read(process->socket, piece, sizeof piece);
        if (size > 0) {
            buffer_append(line, piece, (size_t)size);
            TRY(buffer_status(line, err));
        } else if (size == 0 || errno != EINTR) {
            return report_death(process, err);
        }
    }
    return DROVER_OK;
}

drover_status sweep_process_ask(sweep_process *process, job_context *job, sweep_request request,
                                json_t **answer, drover_error *err) {
    char byte = (char)request;
    kill(process->pid, SIGCONT);
    if (send(process->socket, &byte, 1, MSG_NOSIGNAL) != 1)
        return report_death(process, err);
    buffer line = {0};
    drover_status status = read_line(process, job, &line, err);
    if (status == DROVER_OK) {
        kill(process->pid, SIGSTOP);
        status = json_parse("the trial's answer", line.data, line.size, answer, err);
    }
    buffer_free(&line);
    if (status == DROVER_OK && json_object_get(*answer, "error")) {
        drover_status cause = (drover_status)json_get_integer(*answer, "status", DROVER_ERROR_FAILED);
        status = error_set(err, cause, "%s", json_get_text(*answer, "error", ""));
        json_decref(*answer);
        *answer = NULL;
    }
    return status;
}
