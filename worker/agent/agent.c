#include "worker/agent/agent.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "worker/agent/holdings.h"

#define NEVER INT64_MAX
#define HELLO_MS 1000
#define DEFAULT_LEASE_MS 10000
#define PROGRESS_MS 250
/* How long an outcome or a log line may wait for others to share its report. */
#define BATCH_MS 5
#define MAX_LOGS 64
/* How long a stopping agent waits for a lost connection, which is enough for a coordinator's restart. */
#define STRANDED_MS 5000

struct agent {
    agent_options options;
    int64_t now_ms;

    uint64_t epoch; /* 0 until welcomed */
    int64_t heartbeat_ms, lease_ms;
    int64_t beat_due_ms; /* of the next Hello or heartbeat */
    int64_t last_beat_ms, heard_ms, dialled_ms;
    int64_t disconnected_ms, report_due_ms; /* NEVER if connected, or if nothing waits */

    holdings held;
    holding *running;
    bool running_released; /* it is no longer among `held`, and is freed when it ends */
    bool abort_sent;
    Drover__Progress *progress;
    Drover__AttemptLog *logs[MAX_LOGS];
    size_t log_count;
    hash256 affinities[AGENT_MAX_AFFINITIES];
    size_t affinity_count;

    int64_t started_ms, busy_ms;
    int64_t stopped_ms; /* NEVER until it drains */
    bool hurried;

    Drover__Envelope envelope;
    arena progress_memory, log_memory, step_memory;
};

static int64_t earlier(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int64_t later(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static bool is_draining(const agent *self) {
    return self->stopped_ms != NEVER;
}

static bool is_queued(const agent *self, const holding *attempt) {
    return !attempt->outcome && attempt != self->running;
}

agent *agent_create(const agent_options *options, int64_t now_ms) {
    agent *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->options = *options;
    self->lease_ms = DEFAULT_LEASE_MS;
    self->beat_due_ms = self->heard_ms = self->dialled_ms = self->started_ms = self->busy_ms = now_ms;
    self->disconnected_ms = self->report_due_ms = self->stopped_ms = NEVER;
    return self;
}

void agent_destroy(agent *self) {
    if (!self)
        return;
    if (self->running_released)
        holding_free(self->running);
    holdings_free(&self->held);
    arena_free(&self->progress_memory);
    arena_free(&self->log_memory);
    arena_free(&self->step_memory);
    free(self);
}

uint64_t agent_epoch(const agent *self) {
    return self->epoch;
}

/* ---- Events ---- */

static void stop(agent *self, const char *notice, agent_effects *effects) {
    self->stopped_ms = self->beat_due_ms = self->now_ms;
    effects->suspend = self->running != NULL;
    effects->notice = notice;
}

static drover_status take_orders(agent *self, const Drover__Orders *orders, agent_effects *effects,
                                 drover_error *err) {
    for (size_t i = 0; i < orders->n_release; i++) {
        holding *attempt = holdings_take(&self->held, orders->release[i]);
        if (attempt && attempt == self->running)
            self->running_released = true;
        else
            holding_free(attempt);
    }
    for (size_t i = 0; i < orders->n_saved; i++) {
        holding *attempt = holdings_find(&self->held, orders->saved[i]->attempt);
        if (attempt && attempt->checkpoint && attempt->checkpoint->step <= orders->saved[i]->step)
            holding_drop_checkpoint(attempt);
    }
    for (size_t i = 0; i < orders->n_assignments; i++) {
        const Drover__Assignment *assignment = orders->assignments[i];
        bool aborting = self->running && self->running->number == assignment->attempt;
        if (assignment->attempt != 0 && assignment->job && !aborting)
            TRY(holdings_add(&self->held, assignment, err));
    }
    if (orders->team && self->running && orders->team->leader == self->running->number) {
        effects->team = codec_clone(&orders->team->base, &self->step_memory, err);
        if (!effects->team)
            return error_status(err);
    }
    return DROVER_OK;
}

static drover_status take_refusal(agent *self, const Drover__Refusal *refusal, agent_effects *effects,
                                  drover_error *err) {
    if (refusal->code == DROVER__REFUSAL__CODE__VERSION || refusal->code == DROVER__REFUSAL__CODE__KEY)
        return error_input(err, "the coordinator refused this worker: %s", refusal->message);
    if (refusal->code != DROVER__REFUSAL__CODE__REJOIN) {
        effects->notice = arena_printf(&self->step_memory, "the coordinator says: %s", refusal->message);
    } else if (self->epoch != 0) {
        self->epoch = 0;
        self->beat_due_ms = self->now_ms;
    }
    return DROVER_OK;
}

static drover_status take_message(agent *self, const Drover__Envelope *message, agent_effects *effects,
                                  drover_error *err) {
    if (message->body_case == DROVER__ENVELOPE__BODY_REFUSAL) {
        self->dialled_ms = self->now_ms;
        return take_refusal(self, message->refusal, effects, err);
    }
    if (message->session != self->options.session)
        return DROVER_OK;
    if (message->body_case == DROVER__ENVELOPE__BODY_WELCOME && message->epoch > self->epoch) {
        self->epoch = message->epoch;
        self->heartbeat_ms = later(message->welcome->heartbeat_ms, 1);
        self->lease_ms = later(message->welcome->lease_ms, 4 * self->heartbeat_ms);
        self->heard_ms = self->beat_due_ms = self->now_ms;
        effects->notice = "joined the coordinator";
    } else if (message->body_case == DROVER__ENVELOPE__BODY_ORDERS && self->epoch != 0 &&
               message->epoch == self->epoch) {
        self->heard_ms = self->now_ms;
        return take_orders(self, message->orders, effects, err);
    }
    return DROVER_OK;
}

static drover_status take_progress(agent *self, const Drover__Progress *progress, drover_error *err) {
    arena_free(&self->progress_memory);
    self->progress = codec_clone(&progress->base, &self->progress_memory, err);
    if (self->epoch != 0)
        self->beat_due_ms = earlier(self->beat_due_ms, self->last_beat_ms + PROGRESS_MS);
    return self->progress ? DROVER_OK : error_status(err);
}

static drover_status take_log(agent *self, const char *text, drover_error *err) {
    if (self->log_count == MAX_LOGS)
        return DROVER_OK;
    if (self->log_count == 0)
        arena_free(&self->log_memory);
    Drover__AttemptLog *line = CODEC_NEW(&self->log_memory, AttemptLog, attempt_log);
    if (!line || !(line->text = arena_strdup(&self->log_memory, text)))
        return error_memory(err);
    line->attempt = self->running->number;
    self->logs[self->log_count++] = line;
    self->report_due_ms =
        earlier(self->report_due_ms, self->now_ms + (self->log_count < MAX_LOGS ? BATCH_MS : 0));
    return DROVER_OK;
}

/* Short jobs share a report, which leaves while as many are still queued, so that the queue never runs dry.
 */
static void schedule_outcome(agent *self) {
    size_t queued = 0, unsent = 0;
    for (size_t i = 0; i < self->held.count; i++) {
        queued += is_queued(self, self->held.items[i]);
        unsent += self->held.items[i]->outcome && !self->held.items[i]->outcome_sent;
    }
    self->report_due_ms = earlier(self->report_due_ms, self->now_ms + (unsent < queued ? BATCH_MS : 0));
}

static drover_status take_end(agent *self, const Drover__AttemptOutcome *reported, drover_error *err) {
    Drover__AttemptOutcome outcome = *reported;
    if (!outcome.progress)
        outcome.progress = self->progress;
    /* Whoever stops a worker may well have signalled its children too, so a failure now proves nothing. */
    if (is_draining(self) && outcome.kind != DROVER__ATTEMPT_OUTCOME__KIND__SUCCEEDED)
        outcome.kind = DROVER__ATTEMPT_OUTCOME__KIND__RETURNED;
    if (self->running_released) {
        holding_free(self->running);
    } else {
        TRY(holding_end(self->running, &outcome, err));
        schedule_outcome(self);
    }
    self->running = NULL;
    self->running_released = self->abort_sent = false;
    self->progress = NULL;
    self->busy_ms = self->now_ms;
    return DROVER_OK;
}

static drover_status take_event(agent *self, const agent_event *event, agent_effects *effects,
                                drover_error *err) {
    assert(event->kind < AGENT_PROGRESS || self->running);
    switch (event->kind) {
    case AGENT_TICK: break;
    case AGENT_CONNECTED:
        self->disconnected_ms = NEVER;
        self->beat_due_ms = self->dialled_ms = self->now_ms;
        break;
    case AGENT_DISCONNECTED: self->disconnected_ms = earlier(self->disconnected_ms, self->now_ms); break;
    case AGENT_MESSAGE: return take_message(self, event->message, effects, err);
    case AGENT_STOP:
        if (is_draining(self))
            self->hurried = true;
        else
            stop(self, "stopping: handing back its work", effects);
        break;
    case AGENT_CACHED:
        self->affinity_count = (size_t)earlier((int64_t)event->affinity_count, AGENT_MAX_AFFINITIES);
        for (size_t i = 0; i < self->affinity_count; i++)
            self->affinities[i] = event->affinities[i];
        break;
    case AGENT_PROGRESS: return take_progress(self, event->progress, err);
    case AGENT_LOG: return take_log(self, event->text, err);
    case AGENT_CHECKPOINT:
        self->report_due_ms = self->now_ms;
        return holding_set_checkpoint(self->running, event->checkpoint, err);
    case AGENT_ENDED: return take_end(self, event->outcome, err);
    }
    return DROVER_OK;
}

/* ---- Decisions ---- */

/* Whether `due_ms` has come. If not, the agent asks to be woken then. */
static bool is_due(const agent *self, int64_t due_ms, agent_effects *effects) {
    if (due_ms > self->now_ms)
        effects->deadline_ms = earlier(effects->deadline_ms, due_ms);
    return due_ms <= self->now_ms;
}

static void remember_affinity(agent *self, const ProtobufCBinaryData *affinity) {
    if (affinity->len != HASH_BYTES)
        return;
    size_t at = 0;
    while (at < self->affinity_count && memcmp(self->affinities[at].bytes, affinity->data, HASH_BYTES) != 0)
        at++;
    if (at == AGENT_MAX_AFFINITIES)
        at--;
    else if (at == self->affinity_count)
        self->affinity_count++;
    memmove(self->affinities + 1, self->affinities, at * sizeof self->affinities[0]);
    memcpy(self->affinities[0].bytes, affinity->data, HASH_BYTES);
}

static void start_next(agent *self, agent_effects *effects) {
    /* After a silence longer than the lease, what is queued has probably gone to another worker. */
    if (self->running || self->now_ms - self->heard_ms > self->lease_ms)
        return;
    for (size_t i = 0; i < self->held.count && !self->running; i++)
        if (is_queued(self, self->held.items[i]))
            self->running = self->held.items[i];
    if (self->running) {
        effects->start = self->running->assignment;
        remember_affinity(self, &effects->start->job->affinity);
    }
}

static drover_status return_queued(agent *self, drover_error *err) {
    Drover__AttemptOutcome returned = DROVER__ATTEMPT_OUTCOME__INIT;
    returned.kind = DROVER__ATTEMPT_OUTCOME__KIND__RETURNED;
    for (size_t i = 0; i < self->held.count; i++) {
        if (is_queued(self, self->held.items[i])) {
            TRY(holding_end(self->held.items[i], &returned, err));
            self->report_due_ms = self->now_ms;
        }
    }
    return DROVER_OK;
}

static void watch_limits(agent *self, agent_effects *effects) {
    const agent_options *options = &self->options;
    if (options->time_limit_ms > 0 && is_due(self, self->started_ms + options->time_limit_ms, effects))
        stop(self, "stopping: the time limit is reached", effects);
    /* A result that an absent coordinator has yet to take is worth waiting for. */
    else if (options->idle_timeout_ms > 0 && !self->running && self->held.count == 0 &&
             is_due(self, self->busy_ms + options->idle_timeout_ms, effects))
        stop(self, "stopping: no job came within the idle time-out", effects);
}

static bool should_leave(const agent *self, agent_effects *effects) {
    return self->hurried || (self->held.count == 0 && !self->running) ||
           is_due(self, self->stopped_ms + AGENT_LEAVE_MS, effects) ||
           (self->disconnected_ms != NEVER &&
            is_due(self, later(self->disconnected_ms, self->stopped_ms) + STRANDED_MS, effects));
}

/* ---- Messages ---- */

static Drover__Heartbeat *make_heartbeat(agent *self) {
    arena *memory = &self->step_memory;
    Drover__Heartbeat *beat = CODEC_NEW(memory, Heartbeat, heartbeat);
    uint64_t *held = ARENA_NEW(memory, uint64_t, self->held.count);
    ProtobufCBinaryData *affinities = ARENA_NEW(memory, ProtobufCBinaryData, self->affinity_count);
    if (memory->failed)
        return NULL;
    for (beat->held = held; beat->n_held < self->held.count; beat->n_held++)
        held[beat->n_held] = self->held.items[beat->n_held]->number;
    for (beat->affinities = affinities; beat->n_affinities < self->affinity_count; beat->n_affinities++)
        affinities[beat->n_affinities] =
            (ProtobufCBinaryData){HASH_BYTES, self->affinities[beat->n_affinities].bytes};
    if (self->running && !self->running_released) {
        beat->running = self->running->number;
        beat->progress = self->progress;
    }
    return beat;
}

static void make_report(agent *self, bool beat, bool goodbye) {
    Drover__Report *report = CODEC_NEW(&self->step_memory, Report, report);
    if (!report)
        return;
    holdings_report(&self->held, beat || goodbye, report, &self->step_memory);
    report->heartbeat = beat ? make_heartbeat(self) : NULL;
    report->logs = self->logs;
    report->n_logs = self->log_count;
    report->draining = is_draining(self);
    report->goodbye = goodbye;
    self->log_count = 0;
    self->report_due_ms = NEVER;
    self->envelope.body_case = DROVER__ENVELOPE__BODY_REPORT;
    self->envelope.report = report;
}

static void make_hello(agent *self) {
    self->envelope.body_case = DROVER__ENVELOPE__BODY_HELLO;
    self->envelope.hello = CODEC_NEW(&self->step_memory, Hello, hello);
    if (self->envelope.hello)
        self->envelope.hello->info = (Drover__WorkerInfo *)self->options.info;
}

static void speak(agent *self, agent_effects *effects) {
    bool beat = !effects->leave && self->beat_due_ms <= self->now_ms;
    if (beat) {
        self->last_beat_ms = self->now_ms;
        self->beat_due_ms = self->now_ms + (self->epoch != 0 ? self->heartbeat_ms : HELLO_MS);
    }
    effects->deadline_ms = earlier(effects->deadline_ms, self->beat_due_ms);
    if (!beat && (self->epoch == 0 || !(effects->leave || is_due(self, self->report_due_ms, effects))))
        return;
    drover__envelope__init(&self->envelope);
    self->envelope.version = DROVER__PROTOCOL__PROTOCOL_VERSION;
    self->envelope.epoch = self->epoch;
    self->envelope.session = self->options.session;
    if (self->epoch != 0)
        make_report(self, beat, effects->leave);
    else
        make_hello(self);
    effects->send = &self->envelope;
}

drover_status agent_step(agent *self, const agent_event *event, agent_effects *effects, drover_error *err) {
    arena_free(&self->step_memory);
    *effects = (agent_effects){.deadline_ms = NEVER};
    self->now_ms = event->now_ms;
    TRY(take_event(self, event, effects, err));

    if (!is_draining(self))
        watch_limits(self, effects);
    if (is_draining(self)) {
        TRY(return_queued(self, err));
        effects->leave = should_leave(self, effects);
    } else {
        start_next(self, effects);
    }
    if (self->running && !self->abort_sent &&
        (self->running_released ||
         (is_draining(self) && is_due(self, self->stopped_ms + AGENT_SUSPEND_MS, effects))))
        effects->abort = self->abort_sent = true;

    /* Half a lease leaves time to come back on a new connection before anything is lost. */
    if (is_due(self, later(self->heard_ms, self->dialled_ms) + self->lease_ms / 2, effects)) {
        effects->redial = !effects->leave;
        self->dialled_ms = self->now_ms;
    }
    speak(self, effects);
    return arena_status(&self->step_memory, err);
}
