/* The core's effects, as writes, log lines and orders for workers. */
#include "coordinator/server/service_state.h"

#include <stdio.h>

#include "common/log.h"
#include "common/text.h"

#define LOG_LINE_BYTES 4096

void run_log(service *self, store_job_id job, const char *worker, const char *format, ...) {
    char text[LOG_LINE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    store_add_log(self->store, job,
                  &(store_log_entry){.at_ms = self->time.unix_ms, .worker = worker, .text = text});
}

static store_job_id job_of(const core_effect *effect) {
    return (store_job_id){effect->run, effect->job};
}

static void order(service *self, worker_session *session, buffer *list, const void *item, size_t size) {
    session->has_orders = true;
    buffer_append(list, item, size);
    service_check(self, !list->failed);
}

static void order_once(service *self, worker_session *session, buffer *list, uint64_t attempt) {
    for (size_t i = 0; i < BUFFER_COUNT(list, uint64_t); i++)
        if (BUFFER_ITEMS(list, uint64_t)[i] == attempt)
            return;
    order(self, session, list, &attempt, sizeof attempt);
}

static void attempt_began(service *self, const core_effect *effect, worker_session *session) {
    const Drover__WorkerInfo *info = session->info;
    links_introduce(self, session, effect->attempt);
    if (!effect->leader && !effect->captain) {
        store_add_attempt(self->store, &(store_attempt){.id = effect->attempt,
                                                        .job = job_of(effect),
                                                        .session = session->id,
                                                        .slot = effect->slot,
                                                        .worker = info->name,
                                                        .host = info->host,
                                                        .started_ms = self->time.unix_ms});
    }
    if (!effect->brief)
        run_log(self, job_of(effect), info->name, "%s",
                effect->captain  ? "joined the team"
                : effect->leader ? "helping"
                                 : "started");
}

static void log_ending(service *self, const core_effect *effect, const store_outcome *outcome) {
    static const char *const words[] = {
        [CORE_END_SUCCEEDED] = "succeeded",  [CORE_END_FAILED] = "failed", [CORE_END_REJECTED] = "failed",
        [CORE_END_RETURNED] = "handed back", [CORE_END_LOST] = "lost",     [CORE_END_REVOKED] = "stopped",
    };
    const char *word = effect->leader ? "no longer helping" : words[effect->ending];
    char duration[TEXT_NUMBER_BYTES];
    if (outcome->error) {
        run_log(self, job_of(effect), outcome->worker, "%s: %s", word, outcome->error);
    } else if (effect->brief) {
        return;
    } else if (effect->ending == CORE_END_SUCCEEDED) {
        run_log(self, job_of(effect), outcome->worker, "%s in %s", word,
                text_from_duration((double)outcome->elapsed_us / 1e6, duration));
    } else {
        run_log(self, job_of(effect), outcome->worker, "%s", word);
    }
}

static store_outcome describe_outcome(service *self, const core_effect *effect, const worker_session *session,
                                      const Drover__AttemptOutcome *reported) {
    store_outcome outcome = {.worker = session->info->name};
    if (reported) {
        outcome.elapsed_us = reported->elapsed_us;
        outcome.progress = service_pack(self, (const ProtobufCMessage *)reported->progress);
    }
    if (effect->ending == CORE_END_LOST) {
        outcome.error = arena_printf(&self->scratch, "the worker '%s' fell silent", outcome.worker);
    } else if (reported && (effect->ending == CORE_END_FAILED || effect->ending == CORE_END_REJECTED)) {
        outcome.error =
            arena_printf(&self->scratch, "%.2000s", reported->error[0] ? reported->error : "no cause given");
    }
    return outcome;
}

/* `reported` is NULL unless the worker ended the attempt. A team's end is told once, for its captain's
 * attempt and in the name of the worker that caused it. */
static void attempt_ended(service *self, const core_effect *effect, const worker_session *session,
                          const Drover__AttemptOutcome *reported) {
    if (effect->captain)
        return;
    session = effect->cause ? session_find(self, effect->cause_session) : session;
    if (!effect->started) {
        store_forget_attempt(self->store, effect->attempt);
        return;
    }
    store_outcome outcome = describe_outcome(self, effect, session, reported);
    log_ending(self, effect, &outcome);
    if (effect->leader)
        return;
    /* A lease ahead began before its work did. */
    int64_t started_ms = reported ? self->time.unix_ms - (int64_t)(reported->elapsed_us / 1000) : 0;
    store_end_attempt(self->store, &(store_attempt){.id = effect->attempt,
                                                    .started_ms = started_ms,
                                                    .ended_ms = self->time.unix_ms,
                                                    .ending = effect->ending,
                                                    .error = outcome.error});
    if (reported && effect->ending == CORE_END_SUCCEEDED) {
        static const Drover__Result empty = DROVER__RESULT__INIT;
        const Drover__Result *result = reported->result ? reported->result : &empty;
        outcome.result = service_pack(self, &result->base);
        outcome.reusable = effect->cacheable && !result->uncacheable;
        results_accept(self, job_of(effect), &outcome, result);
    } else if (outcome.error) {
        if (reported && reported->result) {
            outcome.result = service_pack(self, &reported->result->base);
            results_use_blobs(self, (store_job_id){effect->run, STORE_WHOLE_RUN}, &reported->result->base);
        }
        store_write_outcome(self->store, job_of(effect), &outcome);
    }
}

static void save_checkpoint(service *self, const core_effect *effect, worker_session *session,
                            const Drover__Checkpoint *checkpoint) {
    results_save_checkpoint(self, job_of(effect), effect->attempt, checkpoint);
    Drover__SavedCheckpoint saved = DROVER__SAVED_CHECKPOINT__INIT;
    saved.attempt = effect->attempt;
    saved.step = checkpoint->step;
    order(self, session, &session->saved, &saved, sizeof saved);
}

static void carry_out_for_worker(service *self, const core_effect *effect, worker_session *session,
                                 event_cargo cargo) {
    const char *name = session->info->name;
    bool reported = cargo.outcome &&
                    cargo.outcome->attempt == (effect->cause ? effect->cause : effect->attempt) &&
                    effect->ending != CORE_END_REVOKED;
    if (effect->kind == CORE_ATTEMPT_BEGAN)
        attempt_began(self, effect, session);
    else if (effect->kind == CORE_ATTEMPT_ENDED)
        attempt_ended(self, effect, session, reported ? cargo.outcome : NULL);
    switch (effect->kind) {
    case CORE_ATTEMPT_BEGAN:
    case CORE_ATTEMPT_MISSING:
        order(self, session, &session->assignments, &effect->attempt, sizeof effect->attempt);
        break;
    case CORE_ATTEMPT_ENDED:
    case CORE_RELEASE:
        order(self, session, &session->releases, &effect->attempt, sizeof effect->attempt);
        break;
    case CORE_SAVE_CHECKPOINT:
        if (cargo.checkpoint)
            save_checkpoint(self, effect, session, cargo.checkpoint);
        break;
    case CORE_TEAM_CHANGED: orders_add_team(self, session, effect->attempt); break;
    case CORE_SUSPEND:
        if (!effect->again)
            run_log(self, job_of(effect), name, "making way for a higher priority");
        order_once(self, session, &session->suspensions, effect->attempt);
        break;
    case CORE_UNLOAD: session->has_orders = session->unload = true; break;
    case CORE_WORKER_SET_ASIDE:
        log_warning("worker %s failed %d jobs in a row, and is set aside", name, CORE_STRIKES);
        run_log(self, (store_job_id){effect->run, STORE_WHOLE_RUN}, name,
                "set aside: it failed %d jobs in a row", CORE_STRIKES);
        break;
    default:
        log_info("worker %s %s", name, effect->ending == CORE_END_LOST ? "fell silent" : "left");
        if (session->drained && effect->ending != CORE_END_LOST)
            store_write_drain(self->store, session->id, false);
        session_remove(self, session);
        break;
    }
}

static void give_up(service *self, store_job_id id) {
    Drover__Job *job;
    Drover__Result **parents;
    if (!results_read_job(self, id, &job, &parents))
        return;
    const Drover__Needs *needs = job->needs;
    const char *who = needs->worker[0] ? arena_printf(&self->scratch, "the worker '%s'", needs->worker)
                      : needs->cpu[0]
                          ? arena_printf(&self->scratch, "every worker with the CPU '%s'", needs->cpu)
                          : "every worker that could take it";
    const char *error =
        who ? arena_printf(&self->scratch, "%s was absent for %u s (absent_timeout_s), and was given up", who,
                           needs->absent_timeout_s)
            : NULL;
    if (error) {
        store_write_outcome(self->store, id, &(store_outcome){.worker = needs->worker, .error = error});
        run_log(self, id, NULL, "failed: %s", error);
    }
}

static void end_round(service *self, const core_effect *effect) {
    if (!rounds_continue(self, effect->run, &effect->counts))
        outputs_begin(self, effect->run, &effect->counts);
}

static void carry_out(service *self, const core_effect *effect, event_cargo cargo) {
    if (effect->kind == CORE_LOOK_UP)
        results_look_up(self, job_of(effect));
    else if (effect->kind == CORE_JOB_CHANGED)
        store_write_record(self->store, job_of(effect), effect->record);
    else if (effect->kind == CORE_JOB_GIVEN_UP)
        give_up(self, job_of(effect));
    else if (effect->kind == CORE_JOB_REPRIEVED)
        run_log(self, job_of(effect), NULL, "queued for another worker, since its own may be at fault");
    else if (effect->kind == CORE_RUN_OVER)
        end_round(self, effect);
    else
        carry_out_for_worker(self, effect, session_find(self, effect->session), cargo);
}

void effects_queue(service *self, core_event event) {
    drover_error err;
    event.now_ms = self->time.now_ms;
    if (!store_failed(self->store) && core_step(self->core, &event, &self->effects, &err) != DROVER_OK)
        store_fail(self->store, &err);
}

void effects_carry_out(service *self, event_cargo cargo) {
    /* One step can have a million effects, so each gets scratch memory of its own. */
    arena outer = self->scratch;
    for (size_t i = 0; i < self->effects.count && !store_failed(self->store); i++) {
        /* A copy, since carrying it out may add to the list. */
        core_effect effect = self->effects.items[i];
        self->scratch = (arena){0};
        carry_out(self, &effect, cargo);
        service_check(self, !self->scratch.failed);
        arena_free(&self->scratch);
    }
    self->scratch = outer;
    self->effects.count = 0;
}

void service_step(service *self, core_event event) {
    effects_queue(self, event);
    effects_carry_out(self, (event_cargo){0});
}
