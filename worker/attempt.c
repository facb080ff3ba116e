#include "worker/attempt.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"

/* An executor that heeds an abort this soon keeps its loaded model. */
#define ABORT_GRACE_MS 3000
/* A command has a few seconds between SIGTERM and SIGKILL. */
#define COMMAND_ABORT_GRACE_MS 12000
/* An executor that has used no CPU for this long is frozen: even a runner that only waits keeps waking. */
#define FROZEN_S 60
#define FROZEN_SLACK_S 5
#define EXIT_GRACE_MS 500
/* The rest of a job's mail waits in the post, which gives its memory back. */
#define MAIL_BACKLOG_BYTES ((size_t)1 << 20)
#define NEVER INT64_MAX

typedef enum { IDLE, FETCHING, EXECUTING, FINISHING, ENDED } attempt_phase;

/* A message and the memory that it lives in. */
typedef struct {
    void *message;
    arena memory;
} kept;

struct attempt_runner {
    attempt_options options;
    executor_process process;
    bool child_signal;

    attempt_phase phase;
    const Drover__Assignment *assignment;
    double started_s;
    bool suspended, aborted;
    int64_t kill_due_ms;
    bool used_cache;
    bool errand_open;
    courier_errand errand;

    kept team;    /* until the executor starts */
    kept waiting; /* the latest checkpoint, while an earlier one is being uploaded */
    kept saving;
    bool saved; /* the agent has yet to hear of `saving` */
    kept result;
    Drover__AttemptOutcome outcome;
    drover_error failure;

    hash256 models[AGENT_MAX_AFFINITIES];
    size_t model_count;
    bool models_changed;
    drover_error news; /* a line for the run's log */
    bool has_news;
};

#define ANNOUNCE(self, ...) (error_write(&(self)->news, DROVER_OK, __VA_ARGS__), (self)->has_news = true)

static void forget(kept *item) {
    arena_free(&item->memory);
    item->message = NULL;
}

/* Takes over the memory of the executor's last message. */
static void keep_received(attempt_runner *self, kept *item, void *message) {
    forget(item);
    *item = (kept){message, self->process.link.memory};
    self->process.link.memory = (arena){0};
}

attempt_runner *attempt_runner_create(const attempt_options *options) {
    attempt_runner *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->options = *options;
    self->process.link.fd = -1;
    self->kill_due_ms = NEVER;
    if (options->blobs)
        self->model_count = cache_list_models(options->blobs, self->models, AGENT_MAX_AFFINITIES);
    self->models_changed = self->model_count > 0;
    return self;
}

void attempt_runner_destroy(attempt_runner *self) {
    if (!self)
        return;
    executor_end(&self->process, self->phase == EXECUTING ? 0 : EXIT_GRACE_MS, &self->failure);
    forget(&self->team);
    forget(&self->waiting);
    forget(&self->saving);
    forget(&self->result);
    free(self);
}

const Drover__Assignment *attempt_current(const attempt_runner *self) {
    return self->assignment;
}

/* ---- From phase to phase ---- */

static drover_status stop_at_blob(void *user, const Drover__Blob *blob, drover_error *err) {
    (void)user;
    (void)blob;
    (void)err;
    return DROVER_ERROR_INTERRUPTED;
}

static bool needs_courier(const attempt_runner *self, const ProtobufCMessage *message) {
    drover_error unused;
    return self->options.carrier && codec_each_blob(message, stop_at_blob, NULL, &unused) != DROVER_OK;
}

static void begin_errand(attempt_runner *self, courier_errand errand, const ProtobufCMessage *message) {
    self->errand_open = self->used_cache = true;
    self->errand = errand;
    courier_begin(self->options.carrier, errand, message);
}

/* Ends the work without a result, for the cause in `self->failure`. */
static void give_up(attempt_runner *self, attempt_phase next) {
    bool asked = self->suspended || self->aborted;
    self->outcome.kind =
        asked ? DROVER__ATTEMPT_OUTCOME__KIND__RETURNED : DROVER__ATTEMPT_OUTCOME__KIND__FAILED;
    self->outcome.error = asked ? "" : self->failure.message;
    self->outcome.result = NULL;
    self->phase = next;
}

static void execute(attempt_runner *self) {
    executor_process *process = &self->process;
    if (process->pid == 0) {
        if (executor_spawn(process, self->options.setup, &self->failure) != DROVER_OK) {
            give_up(self, FINISHING);
            return;
        }
        self->options.spawned(self->options.context, process->pid);
    }
    executor_begin_watch(process);
    self->phase = EXECUTING;
    if (self->options.blobs)
        cache_pin_outputs(self->options.blobs);
    channel_send(&process->link, CHANNEL_MESSAGE(START, .start = (Drover__Assignment *)self->assignment));
    if (self->team.message)
        channel_send(&process->link, CHANNEL_MESSAGE(TEAM, .team = self->team.message));
}

void attempt_start(attempt_runner *self, const Drover__Assignment *assignment) {
    self->assignment = assignment;
    self->started_s = clock_now_s();
    self->suspended = self->aborted = self->used_cache = false;
    drover__attempt_outcome__init(&self->outcome);
    forget(&self->team);
    forget(&self->result);
    if (!post_open(self->options.mail, assignment->attempt)) {
        (void)error_memory(&self->failure);
        give_up(self, FINISHING);
    } else if (needs_courier(self, &assignment->base)) {
        self->phase = FETCHING;
        begin_errand(self, COURIER_FETCH, &assignment->base);
    } else {
        execute(self);
    }
}

void attempt_suspend(attempt_runner *self) {
    self->suspended = true;
    if (self->phase == FETCHING)
        courier_cancel(self->options.carrier);
    else if (self->phase == EXECUTING)
        channel_send(&self->process.link, CHANNEL_MESSAGE(STOP, .stop = true));
}

void attempt_abort(attempt_runner *self) {
    attempt_suspend(self);
    self->aborted = true;
    if (self->errand_open)
        courier_cancel(self->options.carrier);
    bool command = self->phase == EXECUTING && self->assignment->job->kind_case == DROVER__JOB__KIND_COMMAND;
    if (self->phase == EXECUTING) {
        channel_send(&self->process.link, CHANNEL_MESSAGE(RELEASED, .released = true));
        self->kill_due_ms = clock_now_ms() + (command ? COMMAND_ABORT_GRACE_MS : ABORT_GRACE_MS);
    }
}

void attempt_end_executor(attempt_runner *self) {
    drover_error ignored;
    executor_end(&self->process, 0, &ignored);
}

void attempt_set_team(attempt_runner *self, const Drover__Team *team) {
    /* A failure here is mended: the team comes again with every heartbeat. */
    post_set_team(self->options.mail, team, clock_now_ms());
    if (self->phase == EXECUTING) {
        channel_send(&self->process.link, CHANNEL_MESSAGE(TEAM, .team = (Drover__Team *)team));
    } else {
        drover_error ignored;
        forget(&self->team);
        self->team.message = codec_clone(&team->base, &self->team.memory, &ignored);
    }
}

void attempt_deliver(attempt_runner *self) {
    channel *link = &self->process.link;
    Drover__Mail mail = DROVER__MAIL__INIT;
    while (self->phase == EXECUTING && channel_backlog(link) < MAIL_BACKLOG_BYTES &&
           post_read(self->options.mail, self->assignment->attempt, &mail))
        channel_send(link, CHANNEL_MESSAGE(MAIL, .mail = &mail));
}

/* ---- The courier ---- */

static void take_inputs(attempt_runner *self, const courier_report *report) {
    char size[TEXT_NUMBER_BYTES], shared[TEXT_NUMBER_BYTES + 32] = "";
    uint64_t shared_bytes =
        report->shared_bytes < report->moved_bytes ? report->shared_bytes : report->moved_bytes;
    if (shared_bytes > 0)
        snprintf(shared, sizeof shared, " (%s from other workers)", text_from_bytes(shared_bytes, size));
    if (report->moved_bytes > 0)
        ANNOUNCE(self, "fetched %s%s%s%s%s", text_from_bytes(report->moved_bytes, size), shared,
                 report->corrupt_blobs > 0 ? ", replacing a corrupt entry of the cache" : "",
                 report->unreadable_blobs > 0 ? ", since an entry of the cache could not be read" : "",
                 report->over_limit ? "; the job's inputs do not fit in the cache (see --cache-size)" : "");
    if (report->status == DROVER_OK && !self->suspended) {
        execute(self);
    } else {
        error_write(&self->failure, DROVER_ERROR_IO, "cannot fetch the job's inputs: %s",
                    report->err.message);
        give_up(self, FINISHING);
    }
}

static void take_report(attempt_runner *self, const courier_report *report) {
    self->errand_open = false;
    self->models_changed = true;
    for (self->model_count = 0; self->model_count < report->model_count; self->model_count++)
        self->models[self->model_count] = report->models[self->model_count];

    if (self->errand == COURIER_FINISH && self->assignment->checkpoint)
        courier_discard_state(self->options.blobs, self->assignment->checkpoint);
    if (self->errand == COURIER_FETCH) {
        take_inputs(self, report);
    } else if (self->errand == COURIER_SAVE) {
        self->saved = report->status == DROVER_OK;
        if (!self->saved && report->status != DROVER_ERROR_INTERRUPTED)
            ANNOUNCE(self, "warning: cannot upload a checkpoint: %s", report->err.message);
    } else if (report->status != DROVER_OK) {
        error_write(&self->failure, DROVER_ERROR_IO, "cannot upload the result: %s", report->err.message);
        give_up(self, ENDED);
    } else {
        self->outcome.blobs = report->blobs;
        self->outcome.n_blobs = report->blob_count;
        self->phase = ENDED;
    }
}

static void drop_waiting(attempt_runner *self) {
    if (self->waiting.message)
        courier_discard_state(self->options.blobs, self->waiting.message);
    forget(&self->waiting);
}

/* Starts the next upload: a checkpoint, unless a result makes it needless, and last of all the outcome. */
static void dispatch(attempt_runner *self) {
    if (self->errand_open || self->saved)
        return;
    if (self->aborted || self->outcome.kind == DROVER__ATTEMPT_OUTCOME__KIND__SUCCEEDED)
        drop_waiting(self);
    if (self->waiting.message) {
        forget(&self->saving);
        self->saving = self->waiting;
        self->waiting = (kept){0};
        begin_errand(self, COURIER_SAVE, self->saving.message);
    } else if (self->phase == FINISHING) {
        if (self->aborted)
            give_up(self, FINISHING);
        if (self->used_cache || needs_courier(self, &self->outcome.base))
            begin_errand(self, COURIER_FINISH, &self->outcome.base);
        else
            self->phase = ENDED;
    }
}

/* ---- The executor ---- */

static drover_status pin_blob(void *user, const Drover__Blob *blob, drover_error *err) {
    (void)err;
    cache_pin(user, blob);
    return DROVER_OK;
}

/* A checkpoint may wait long for its upload, or be passed over, and every later one needs its lines.
 * Meanwhile another worker may be making room in a shared cache. */
static void pin_news(attempt_runner *self, const Drover__Checkpoint *checkpoint) {
    self->used_cache = true;
    drover_error unused;
    (void)codec_each_blob(&checkpoint->base, pin_blob, self->options.blobs, &unused);
}

/* Returns whether the message makes an event. */
static bool take_message(attempt_runner *self, Drover__ExecutorMessage *message, agent_event *event) {
    switch (message->body_case) {
    case DROVER__EXECUTOR_MESSAGE__BODY_PROGRESS:
        *event = (agent_event){.kind = AGENT_PROGRESS, .progress = message->progress};
        return true;
    case DROVER__EXECUTOR_MESSAGE__BODY_LOG:
        *event = (agent_event){.kind = AGENT_LOG, .text = message->log};
        return true;
    case DROVER__EXECUTOR_MESSAGE__BODY_MAIL:
        /* A stream with a hole would be worse than a failed attempt. */
        self->process.link.broken |=
            !post_write(self->options.mail, self->assignment->attempt, message->mail);
        break;
    case DROVER__EXECUTOR_MESSAGE__BODY_CHECKPOINT:
        /* It is in the coordinator's own store, from which only the coordinator may remove it. */
        if (!self->options.carrier) {
            *event = (agent_event){.kind = AGENT_CHECKPOINT, .checkpoint = message->checkpoint};
            return true;
        }
        drop_waiting(self);
        pin_news(self, message->checkpoint);
        keep_received(self, &self->waiting, message->checkpoint);
        break;
    case DROVER__EXECUTOR_MESSAGE__BODY_OUTCOME:
        self->outcome = *message->outcome;
        keep_received(self, &self->result, message->outcome);
        self->kill_due_ms = NEVER;
        self->phase = FINISHING;
        break;
    default: break;
    }
    return false;
}

/* A frozen executor cannot keep to a command's timeout_s, so that is kept here. */
static uint32_t patience_s(const Drover__Job *job) {
    double timeout_s = job->kind_case == DROVER__JOB__KIND_COMMAND ? job->command->timeout_s : 0;
    return timeout_s > 0 && timeout_s < FROZEN_S ? (uint32_t)timeout_s + FROZEN_SLACK_S : FROZEN_S;
}

static void watch_executor(attempt_runner *self) {
    executor_process *process = &self->process;
    uint32_t still_s = self->phase == EXECUTING ? executor_still_s(process) : 0;
    bool frozen = still_s > 0 && still_s >= patience_s(self->assignment->job);
    bool overdue = frozen || (self->kill_due_ms != NEVER && clock_now_ms() >= self->kill_due_ms);
    bool gone =
        process->pid != 0 && (process->link.broken || (self->child_signal && executor_has_exited(process)));
    self->child_signal = false;
    if (!gone && !overdue)
        return;
    drover_error cause;
    executor_end(process, overdue ? 0 : EXIT_GRACE_MS, &cause);
    if (frozen)
        error_write(&cause, DROVER_ERROR_IO, "the executor was frozen for %u s, and was killed", still_s);
    self->kill_due_ms = NEVER;
    if (self->phase == EXECUTING) {
        self->failure = cause;
        give_up(self, FINISHING);
    } else {
        log_warning("%s", cause.message);
    }
    drover_error ignored;
    file_remove_tree(self->options.setup->job_folder, &ignored);
}

/* ---- Waiting ---- */

int64_t attempt_watch(const attempt_runner *self, struct pollfd fds[ATTEMPT_FDS]) {
    const channel *link = &self->process.link;
    fds[0] = (struct pollfd){.fd = link->fd, .events = POLLIN | (channel_backlog(link) > 0 ? POLLOUT : 0)};
    fds[1] =
        (struct pollfd){.fd = self->errand_open ? courier_fd(self->options.carrier) : -1, .events = POLLIN};
    return self->phase == EXECUTING && self->process.look_ms < self->kill_due_ms ? self->process.look_ms
                                                                                 : self->kill_due_ms;
}

void attempt_wake(attempt_runner *self, const struct pollfd fds[ATTEMPT_FDS], bool child_signal) {
    self->child_signal |= child_signal;
    if (fds[0].revents & POLLOUT)
        channel_write(&self->process.link);
    if (fds[0].revents & ~POLLOUT)
        channel_read(&self->process.link);
}

static bool next_pending_event(attempt_runner *self, agent_event *event) {
    if (self->models_changed) {
        self->models_changed = false;
        *event = (agent_event){
            .kind = AGENT_CACHED, .affinities = self->models, .affinity_count = self->model_count};
    } else if (self->has_news) {
        self->has_news = false;
        *event = (agent_event){.kind = AGENT_LOG, .text = self->news.message};
    } else if (self->saved) {
        self->saved = false;
        *event = (agent_event){.kind = AGENT_CHECKPOINT, .checkpoint = self->saving.message};
    } else if (self->phase == ENDED) {
        post_close(self->options.mail, self->assignment->attempt);
        self->phase = IDLE;
        self->assignment = NULL;
        self->outcome.elapsed_us = (uint64_t)((clock_now_s() - self->started_s) * 1e6) + 1;
        *event = (agent_event){.kind = AGENT_ENDED, .outcome = &self->outcome};
    } else {
        return false;
    }
    return true;
}

bool attempt_next_event(attempt_runner *self, agent_event *event) {
    const courier_report *report = self->errand_open ? courier_take_report(self->options.carrier) : NULL;
    if (report)
        take_report(self, report);
    Drover__ExecutorMessage *message;
    while ((message = channel_next(&self->process.link)))
        if (self->phase == EXECUTING && take_message(self, message, event))
            return true;
    watch_executor(self);
    dispatch(self);
    return next_pending_event(self, event);
}
