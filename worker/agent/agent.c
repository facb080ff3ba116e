#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "worker/agent/state.h"

#define DEFAULT_LEASE_MS 10000
#define PROGRESS_MS 250
/* How long an outcome or a log line may wait for others to share its report. */
#define BATCH_MS 5
/* How long a stopping agent waits for a lost connection, which is enough for a coordinator's restart. */
#define STRANDED_MS 5000

static agent_slot *slot_of(agent *self, const holding *attempt) {
    return &self->slots[attempt->assignment->slot];
}

static bool is_queued(agent *self, const holding *attempt) {
    return !attempt->outcome && slot_of(self, attempt)->running != attempt;
}

/* The slot in which that attempt is running, even if it has been released; or NULL. */
static agent_slot *find_running(agent *self, uint64_t number) {
    for (agent_slot *slot = self->slots; slot < self->slots + self->slot_count; slot++)
        if (slot->running && slot->running->number == number)
            return slot;
    return NULL;
}

static void act(agent *self, agent_action_kind kind, const agent_slot *slot, const Drover__Team *team) {
    agent_action action = {kind, (uint32_t)(slot - self->slots), slot->running->assignment, team};
    buffer_append(&self->actions, &action, sizeof action);
}

agent *agent_create(const agent_options *options, int64_t now_ms) {
    agent *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->options = *options;
    self->slot_count = (uint32_t)earlier(later(options->info->slots, 1), AGENT_MAX_SLOTS);
    self->lease_ms = DEFAULT_LEASE_MS;
    self->beat_due_ms = self->heard_ms = self->dialled_ms = self->started_ms = self->busy_ms = now_ms;
    self->disconnected_ms = self->report_due_ms = self->stopped_ms = NEVER;
    return self;
}

void agent_destroy(agent *self) {
    if (!self)
        return;
    for (agent_slot *slot = self->slots; slot < self->slots + self->slot_count; slot++) {
        if (slot->released)
            holding_free(slot->running);
        arena_free(&slot->progress_memory);
    }
    holdings_free(&self->held);
    buffer_free(&self->actions);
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
    effects->notice = notice;
}

static drover_status hand_back(agent *self, holding *attempt, drover_error *err) {
    Drover__AttemptOutcome returned = DROVER__ATTEMPT_OUTCOME__INIT;
    returned.kind = DROVER__ATTEMPT_OUTCOME__KIND__RETURNED;
    self->report_due_ms = self->now_ms;
    return holding_end(attempt, &returned, err);
}

static drover_status take_orders(agent *self, const Drover__Orders *orders, agent_effects *effects,
                                 drover_error *err) {
    for (size_t i = 0; i < orders->n_release; i++) {
        holding *attempt = holdings_take(&self->held, orders->release[i]);
        if (attempt && slot_of(self, attempt)->running == attempt)
            slot_of(self, attempt)->released = true;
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
        if (assignment->attempt != 0 && assignment->job && assignment->slot < self->slot_count &&
            !find_running(self, assignment->attempt))
            TRY(holdings_add(&self->held, assignment, err));
    }
    for (size_t i = 0; i < orders->n_suspend; i++) {
        holding *attempt = holdings_find(&self->held, orders->suspend[i]);
        if (attempt && is_queued(self, attempt))
            TRY(hand_back(self, attempt, err));
        else if (attempt && !attempt->outcome)
            slot_of(self, attempt)->suspend_due = true;
    }
    if (orders->drain && !self->drained) {
        self->drained = true;
        effects->notice = "draining: it will leave once its running jobs have ended";
    }
    effects->unload = orders->unload;
    return DROVER_OK;
}

/* After the starts, since one set of orders may bring both a job and its helpers. */
static drover_status pass_on_teams(agent *self, const Drover__Orders *orders, drover_error *err) {
    for (size_t i = 0; i < orders->n_teams; i++) {
        const agent_slot *slot = find_running(self, orders->teams[i]->member);
        const Drover__Team *team =
            slot ? codec_clone(&orders->teams[i]->base, &self->step_memory, err) : NULL;
        if (slot && !team)
            return error_status(err);
        if (slot)
            act(self, AGENT_TEAM, slot, team);
    }
    return DROVER_OK;
}

/* The estimate falls at once and rises slowly, so that one slow commit or lost message does not count. */
static void note_answer(agent *self, uint64_t report) {
    self->answered = report > self->answered ? report : self->answered;
    if (!self->timed || report < self->timed)
        return;
    int64_t taken_ms = self->now_ms - self->timed_ms;
    bool first = self->timed == 1;
    self->round_trip_ms = first ? taken_ms : earlier(taken_ms, (7 * self->round_trip_ms + taken_ms + 7) / 8);
    self->timed = 0;
}

static bool are_orders(const agent *self, const Drover__Envelope *message) {
    return message->body_case == DROVER__ENVELOPE__BODY_ORDERS && message->session == self->options.session &&
           self->epoch != 0 && message->epoch == self->epoch;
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
        self->answered = self->reports;
        self->timed = 0;
        effects->notice = "joined the coordinator";
    } else if (are_orders(self, message)) {
        self->heard_ms = self->now_ms;
        note_answer(self, message->request);
        return take_orders(self, message->orders, effects, err);
    }
    return DROVER_OK;
}

static drover_status take_progress(agent *self, agent_slot *slot, const Drover__Progress *progress,
                                   drover_error *err) {
    arena_free(&slot->progress_memory);
    slot->progress = codec_clone(&progress->base, &slot->progress_memory, err);
    if (self->epoch != 0)
        self->beat_due_ms = earlier(self->beat_due_ms, self->last_beat_ms + PROGRESS_MS);
    return slot->progress ? DROVER_OK : error_status(err);
}

static drover_status take_log(agent *self, const agent_slot *slot, const char *text, drover_error *err) {
    if (self->log_count == MAX_LOGS)
        return DROVER_OK;
    if (self->log_count == 0)
        arena_free(&self->log_memory);
    Drover__AttemptLog *line = CODEC_NEW(&self->log_memory, AttemptLog, attempt_log);
    if (!line || !(line->text = arena_strdup(&self->log_memory, text)))
        return error_memory(err);
    line->attempt = slot->running->number;
    self->logs[self->log_count++] = line;
    self->report_due_ms =
        earlier(self->report_due_ms, self->now_ms + (self->log_count < MAX_LOGS ? BATCH_MS : 0));
    return DROVER_OK;
}

/* Short jobs share a report, which leaves while as many are still queued, so that the queue never runs dry.
 */
static void schedule_outcome(agent *self, const agent_slot *slot) {
    size_t queued = 0, unsent = 0;
    for (size_t i = 0; i < self->held.count; i++) {
        const holding *attempt = self->held.items[i];
        if (slot_of(self, attempt) == slot) {
            queued += is_queued(self, attempt);
            unsent += attempt->outcome && !attempt->outcome_sent_in;
        }
    }
    self->report_due_ms = earlier(self->report_due_ms, self->now_ms + (unsent < queued ? BATCH_MS : 0));
}

static drover_status take_end(agent *self, agent_slot *slot, const Drover__AttemptOutcome *reported,
                              drover_error *err) {
    Drover__AttemptOutcome outcome = *reported;
    if (!outcome.progress)
        outcome.progress = slot->progress;
    /* Whoever stops a worker may well have signalled its children too, so a failure now proves nothing. */
    if (is_stopping(self) && outcome.kind != DROVER__ATTEMPT_OUTCOME__KIND__SUCCEEDED)
        outcome.kind = DROVER__ATTEMPT_OUTCOME__KIND__RETURNED;
    if (slot->released) {
        holding_free(slot->running);
    } else {
        TRY(holding_end(slot->running, &outcome, err));
        schedule_outcome(self, slot);
    }
    *slot = (agent_slot){.progress_memory = slot->progress_memory};
    self->running_count--;
    self->busy_ms = self->now_ms;
    return DROVER_OK;
}

static drover_status take_event(agent *self, const agent_event *event, agent_effects *effects,
                                drover_error *err) {
    agent_slot *slot = &self->slots[event->slot];
    assert(event->kind < AGENT_PROGRESS || slot->running);
    switch (event->kind) {
    case AGENT_TICK: break;
    case AGENT_CONNECTED:
        self->disconnected_ms = NEVER;
        self->beat_due_ms = self->dialled_ms = self->now_ms;
        self->answered = self->reports; /* Nothing is still on its way over the last connection. */
        break;
    case AGENT_DISCONNECTED: self->disconnected_ms = earlier(self->disconnected_ms, self->now_ms); break;
    case AGENT_MESSAGE: return take_message(self, event->message, effects, err);
    case AGENT_STOP:
        if (is_stopping(self))
            self->hurried = true;
        else
            stop(self, "stopping: handing back its work", effects);
        break;
    case AGENT_CACHED:
        self->affinity_count = (size_t)earlier((int64_t)event->affinity_count, AGENT_MAX_AFFINITIES);
        for (size_t i = 0; i < self->affinity_count; i++)
            self->affinities[i] = event->affinities[i];
        break;
    case AGENT_PROGRESS: return take_progress(self, slot, event->progress, err);
    case AGENT_LOG: return take_log(self, slot, event->text, err);
    case AGENT_CHECKPOINT:
        self->report_due_ms = self->now_ms;
        return holding_set_checkpoint(slot->running, event->checkpoint, err);
    case AGENT_ENDED: return take_end(self, slot, event->outcome, err);
    }
    return DROVER_OK;
}

/* ---- Decisions ---- */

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

static const Drover__Needs *needs_of(const holding *attempt) {
    static const Drover__Needs nothing = DROVER__NEEDS__INIT;
    return attempt->assignment->job->needs ? attempt->assignment->job->needs : &nothing;
}

/* The coordinator counts an attempt out when it releases it, and the attempt may take a while to end. */
static bool has_room(const agent *self, const Drover__Needs *needs) {
    uint64_t memory_bytes = needs->memory_bytes, gpus = needs->gpus;
    bool exclusive = needs->exclusive;
    for (const agent_slot *slot = self->slots; slot < self->slots + self->slot_count; slot++) {
        if (slot->running) {
            memory_bytes += needs_of(slot->running)->memory_bytes;
            gpus += needs_of(slot->running)->gpus;
            exclusive |= needs_of(slot->running)->exclusive;
        }
    }
    const Drover__WorkerInfo *info = self->options.info;
    return self->running_count == 0 ||
           (!exclusive && memory_bytes <= info->memory_bytes && gpus <= info->n_gpus);
}

static void start_queued(agent *self) {
    /* After a silence longer than the lease, what is queued has probably gone to another worker. */
    if (self->now_ms - self->heard_ms > self->lease_ms)
        return;
    for (size_t i = 0; i < self->held.count && self->running_count < self->slot_count; i++) {
        holding *attempt = self->held.items[i];
        agent_slot *slot = slot_of(self, attempt);
        if (!slot->running && !attempt->outcome && has_room(self, needs_of(attempt))) {
            slot->running = attempt;
            self->running_count++;
            act(self, AGENT_START, slot, NULL);
            remember_affinity(self, &attempt->assignment->job->affinity);
        }
    }
}

static drover_status return_queued(agent *self, drover_error *err) {
    for (size_t i = 0; i < self->held.count; i++)
        if (is_queued(self, self->held.items[i]))
            TRY(hand_back(self, self->held.items[i], err));
    return DROVER_OK;
}

static void stop_running(agent *self, agent_slot *slot, agent_effects *effects) {
    if (!slot->running || slot->abort_sent)
        return;
    if (slot->released || (is_stopping(self) && is_due(self, self->stopped_ms + AGENT_SUSPEND_MS, effects))) {
        slot->abort_sent = true;
        act(self, AGENT_ABORT, slot, NULL);
    } else if ((slot->suspend_due || is_stopping(self)) && !slot->suspend_sent) {
        slot->suspend_sent = true;
        act(self, AGENT_SUSPEND, slot, NULL);
    }
}

static bool is_idle(const agent *self) {
    return self->held.count == 0 && self->running_count == 0;
}

static void watch_limits(agent *self, agent_effects *effects) {
    const agent_options *options = &self->options;
    if (options->time_limit_ms > 0 && is_due(self, self->started_ms + options->time_limit_ms, effects))
        stop(self, "stopping: the time limit is reached", effects);
    /* A result that an absent coordinator has yet to take is worth waiting for. */
    else if (options->idle_timeout_ms > 0 && is_idle(self) &&
             is_due(self, self->busy_ms + options->idle_timeout_ms, effects))
        stop(self, "stopping: no job came within the idle time-out", effects);
}

static bool should_leave(const agent *self, agent_effects *effects) {
    return self->hurried || is_idle(self) || is_due(self, self->stopped_ms + AGENT_LEAVE_MS, effects) ||
           (self->disconnected_ms != NEVER &&
            is_due(self, later(self->disconnected_ms, self->stopped_ms) + STRANDED_MS, effects));
}

drover_status agent_step(agent *self, const agent_event *event, agent_effects *effects, drover_error *err) {
    arena_free(&self->step_memory);
    if (self->actions.size > 0)
        buffer_resize(&self->actions, 0);
    *effects = (agent_effects){.deadline_ms = NEVER};
    self->now_ms = event->now_ms;
    TRY(take_event(self, event, effects, err));

    if (!is_stopping(self))
        watch_limits(self, effects);
    if (is_stopping(self) || self->drained) {
        TRY(return_queued(self, err));
        effects->leave = is_stopping(self) ? should_leave(self, effects) : is_idle(self);
    } else {
        start_queued(self);
    }
    if (event->kind == AGENT_MESSAGE && are_orders(self, event->message))
        TRY(pass_on_teams(self, event->message->orders, err));
    for (uint32_t i = 0; i < self->slot_count; i++)
        stop_running(self, &self->slots[i], effects);
    effects->actions = BUFFER_ITEMS(&self->actions, agent_action);
    effects->action_count = BUFFER_COUNT(&self->actions, agent_action);

    /* Half a lease leaves time to come back on a new connection before anything is lost. */
    if (is_due(self, later(self->heard_ms, self->dialled_ms) + self->lease_ms / 2, effects)) {
        effects->redial = !effects->leave;
        self->dialled_ms = self->now_ms;
    }
    agent_speak(self, effects);
    TRY(buffer_status(&self->actions, err));
    return arena_status(&self->step_memory, err);
}
