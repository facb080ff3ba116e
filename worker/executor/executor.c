#include "worker/executor/executor.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/log.h"
#include "worker/executor/context.h"
#include "worker/jobs/runners.h"

static volatile sig_atomic_t signalled;
static pid_t serving_process;
static pthread_t serving_thread;

static void note_signal(int number) {
    (void)number;
    signalled = 1;
}

/* A runner's other threads and forked children must not write on the channel. */
static void forward_log(void *user, log_level level, const char *message) {
    executor *host = user;
    buffer line = {0};
    buffer_printf(&line, "%s%s", level >= LOG_LEVEL_WARNING ? "warning: " : "", message);
    if (getpid() == serving_process && pthread_equal(pthread_self(), serving_thread))
        executor_send(host, CHANNEL_MESSAGE(LOG, .log = (char *)buffer_text(&line)));
    else
        fprintf(stderr, "%s\n", buffer_text(&line));
    buffer_free(&line);
}

static Drover__AttemptOutcome__Kind outcome_kind(drover_status status) {
    switch (status) {
    case DROVER_OK: return DROVER__ATTEMPT_OUTCOME__KIND__SUCCEEDED;
    case DROVER_ERROR_INPUT:
    case DROVER_ERROR_FAILED: return DROVER__ATTEMPT_OUTCOME__KIND__REJECTED;
    case DROVER_ERROR_INTERRUPTED: return DROVER__ATTEMPT_OUTCOME__KIND__RETURNED;
    default: return DROVER__ATTEMPT_OUTCOME__KIND__FAILED;
    }
}

static drover_status run(job_context *job, Drover__Result **result, drover_error *err) {
    job_runner *runner = job->assignment->captain ? job_run_member : runners_find(job_spec(job));
    if (!runner)
        return error_set(err, DROVER_ERROR_IO,
                         "this worker's version of drover does not know the kind of job");
    /* The result of other bytes would be cached under this job's key. */
    TRY(blob_store_check_links(job_store(job), &job_spec(job)->base, err));
    TRY(runner(job, err));
    return job_make_result(job, result, err);
}

static void serve(executor *host, const Drover__Assignment *assignment) {
    job_context job = {.host = host, .assignment = assignment};
    /* The assignment is in the channel's memory, which the next message would reuse. */
    job.memory = host->link.memory;
    host->link.memory = (arena){0};
    signalled = 0;
    host->job = &job;

    drover_error err;
    err.message[0] = '\0';
    Drover__AttemptOutcome outcome = DROVER__ATTEMPT_OUTCOME__INIT;
    drover_status status = run(&job, &outcome.result, &err);
    if (status == DROVER_ERROR_INTERRUPTED && job.mail.failed)
        status = error_memory(&err);
    job_hang_up(&job);
    job_send_checkpoint(&job, true);
    outcome.kind = outcome_kind(status);
    outcome.progress = job.progress;
    if (status != DROVER_OK) {
        outcome.result = NULL;
        outcome.error = err.message;
        drover_error ignored; /* What a failed job added is kept, as its remains. */
        if (outcome.kind == DROVER__ATTEMPT_OUTCOME__KIND__REJECTED && job.files.size > 0 &&
            job_make_result(&job, &outcome.result, &ignored) != DROVER_OK)
            outcome.result = NULL;
    }
    /* The engine keeps its first error, and the model may have been read from a corrupt file. */
    if (status != DROVER_OK && status != DROVER_ERROR_INTERRUPTED)
        executor_unload(host);
    executor_send(host, CHANNEL_MESSAGE(OUTCOME, .outcome = &outcome));
    job_free(&job);
    host->job = NULL;
}

static const Drover__ExecutorMessage *await_message(channel *link) {
    const Drover__ExecutorMessage *message;
    while (!(message = channel_next(link)) && !link->broken)
        channel_wait(link, -1);
    return message;
}

static drover_status set_up(executor *host, arena *memory, drover_error *err) {
    const Drover__ExecutorMessage *first = await_message(&host->link);
    if (!first || first->body_case != DROVER__EXECUTOR_MESSAGE__BODY_SETUP || !first->setup->worker)
        return error_set(err, DROVER_ERROR_IO, "the executor got no word from its worker");
    if (!(host->setup = codec_clone(&first->setup->base, memory, err)))
        return error_status(err);
    /* The second test catches a worker that died before the first took effect. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != (pid_t)host->setup->worker_pid)
        return error_set(err, DROVER_ERROR_IO, "the executor's worker has gone");
    return blob_store_open(&host->store, host->setup->store, err);
}

drover_status executor_main(drover_error *err) {
    struct stat info;
    if (fstat(CHANNEL_EXECUTOR_FD, &info) != 0 || !S_ISSOCK(info.st_mode))
        return error_input(err, "only a worker can start an executor");
    fcntl(CHANNEL_EXECUTOR_FD, F_SETFD, FD_CLOEXEC);
    prctl(PR_SET_NAME, "drover-executor");
    /* Slurm signals every process of a job, not only the worker. */
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    /* Its process group is never the terminal's, yet a crash report must get there. */
    signal(SIGTTOU, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);

    executor host = {.link = {.fd = CHANNEL_EXECUTOR_FD}, .signalled = &signalled};
    arena memory = {0};
    drover_status status = set_up(&host, &memory, err);
    serving_process = getpid();
    serving_thread = pthread_self();
    /* The run's log gets these lines, however quiet the worker's own is. */
    log_set_level(LOG_LEVEL_INFO);
    log_set_sink(forward_log, &host);
    const remote_reader reader = executor_remote_reader(&host);
    remote_set_reader(&reader);
    const Drover__ExecutorMessage *message;
    while (status == DROVER_OK && (message = await_message(&host.link)))
        if (message->body_case == DROVER__EXECUTOR_MESSAGE__BODY_START)
            serve(&host, message->start);

    log_set_sink(NULL, NULL);
    executor_unload(&host);
    remote_set_reader(NULL);
    channel_close(&host.link);
    arena_free(&memory);
    return status;
}
