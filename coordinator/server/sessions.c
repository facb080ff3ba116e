/* What workers say: hellos, reports and relays. */
#include "coordinator/server/service_state.h"

#include <stdlib.h>
#include <string.h>

#include "common/log.h"

#define MAX_WORKERS 16384
#define MAX_INFO_BYTES 2048
#define MAX_PROGRESS_BYTES 4096

worker_session *session_find(const service *self, uint64_t id) {
    return id_map_get(&self->sessions, id);
}

static bool session_describe(service *self, worker_session *session, const Drover__WorkerInfo *info) {
    drover_error unused;
    session->info = codec_clone(&info->base, &session->memory, &unused);
    return service_check(self, session->info != NULL);
}

worker_session *session_add(service *self, uint64_t id, const Drover__WorkerInfo *info) {
    worker_session *session = service_need(self, calloc(1, sizeof *session));
    if (!session)
        return NULL;
    session->id = id;
    if (!session_describe(self, session, info) ||
        !service_check(self, id_map_put(&self->sessions, id, session))) {
        session_remove(self, session);
        return NULL;
    }
    return session;
}

void session_remove(service *self, worker_session *session) {
    id_map_remove(&self->sessions, session->id);
    arena_free(&session->memory);
    buffer_free(&session->progress);
    buffer_free(&session->releases);
    buffer_free(&session->assignments);
    buffer_free(&session->saved);
    free(session);
}

size_t sessions_joined(const service *self) {
    size_t count = 0;
    for (size_t i = 0; i < self->sessions.count; i++)
        count += ((const worker_session *)self->sessions.entries[i].value)->joined;
    return count;
}

static void join(service *self, worker_session *session) {
    const Drover__WorkerInfo *info = session->info;
    core_offer offer = {.name = info->name,
                        .host = info->host,
                        .cpu_model = info->cpu,
                        .threads = info->threads,
                        .memory_bytes = info->memory_bytes,
                        .commands = info->commands,
                        .numerics = info->numerics};
    service_step(self, (core_event){.kind = CORE_JOIN, .session = session->id, .offer = &offer});
    if (!session->joined) {
        log_info("worker %s joined from %s with %u thread%s", info->name, info->host, info->threads,
                 info->threads == 1 ? "" : "s");
    }
    session->joined = true;
}

void on_hello(service *self, const return_address *from, const Drover__Envelope *message) {
    const Drover__WorkerInfo *info = message->hello->info;
    if (!from->session || !info || !info->name[0] ||
        drover__worker_info__get_packed_size(info) > MAX_INFO_BYTES) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__INPUT,
                       "a hello needs a session, a name and at most %d bytes of description", MAX_INFO_BYTES);
        return;
    }
    worker_session *session = session_find(self, from->session);
    if (!session && self->sessions.count >= MAX_WORKERS) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__FAILED, "the coordinator has %d workers already",
                       MAX_WORKERS);
        return;
    }
    if (!session)
        session = session_add(self, from->session, info);
    else if (!session->joined && !session_describe(self, session, info))
        return;
    if (session) {
        session->peer = from->peer;
        join(self, session);
        Drover__Welcome welcome = DROVER__WELCOME__INIT;
        welcome.heartbeat_ms = self->heartbeat_ms;
        welcome.lease_ms = self->options.lease_ms;
        service_send(self, from, ENVELOPE(WELCOME, welcome, &welcome));
    }
}

/* NULL unless the sender has been welcomed in this epoch. */
static worker_session *sender(const service *self, const Drover__Envelope *message) {
    worker_session *session = session_find(self, message->session);
    return session && session->joined && message->epoch == self->epoch ? session : NULL;
}

uint64_t affinity_number(ProtobufCBinaryData affinity) {
    uint64_t number = 0;
    for (size_t i = 0; i < affinity.len; i++)
        number = (number ^ affinity.data[i]) * 0x100000001b3ULL + 1;
    return number;
}

static void take_heartbeat(service *self, worker_session *session, const Drover__Heartbeat *heartbeat) {
    uint64_t affinities[CORE_MAX_AFFINITIES];
    size_t count = 0;
    for (; count < heartbeat->n_affinities && count < CORE_MAX_AFFINITIES; count++)
        affinities[count] = affinity_number(heartbeat->affinities[count]);
    service_step(self, (core_event){.kind = CORE_HEARTBEAT,
                                    .session = session->id,
                                    .held = heartbeat->held,
                                    .held_count = heartbeat->n_held,
                                    .affinities = affinities,
                                    .affinity_count = count});
    session->has_orders = true;
    if (heartbeat->progress && drover__progress__get_packed_size(heartbeat->progress) <= MAX_PROGRESS_BYTES) {
        buffer_free(&session->progress);
        codec_pack(&heartbeat->progress->base, &session->progress);
        service_check(self, !session->progress.failed);
        session->progress_attempt = heartbeat->running;
    }
}

static void take_checkpoint(service *self, const worker_session *session,
                            const Drover__CheckpointReport *report) {
    /* One whose blobs are not here would be worse than the one before it. */
    if (report->checkpoint && results_have_blobs(self, &report->checkpoint->base, NULL)) {
        effects_queue(
            self, (core_event){.kind = CORE_CHECKPOINT, .session = session->id, .attempt = report->attempt});
        effects_carry_out(self, (event_cargo){.checkpoint = report->checkpoint});
    }
}

static void take_outcome(service *self, const worker_session *session, Drover__AttemptOutcome outcome) {
    static const core_ending endings[] = {
        [DROVER__ATTEMPT_OUTCOME__KIND__FAILED] = CORE_END_FAILED,
        [DROVER__ATTEMPT_OUTCOME__KIND__SUCCEEDED] = CORE_END_SUCCEEDED,
        [DROVER__ATTEMPT_OUTCOME__KIND__REJECTED] = CORE_END_REJECTED,
        [DROVER__ATTEMPT_OUTCOME__KIND__RETURNED] = CORE_END_RETURNED,
    };
    core_ending ending = endings[outcome.kind];
    if (ending == CORE_END_SUCCEEDED && outcome.result &&
        !results_have_blobs(self, &outcome.result->base, NULL)) {
        ending = CORE_END_FAILED;
        outcome.error = "its result names a blob that the coordinator does not have";
    }
    if (outcome.progress && drover__progress__get_packed_size(outcome.progress) > MAX_PROGRESS_BYTES)
        outcome.progress = NULL;
    effects_queue(self, (core_event){.kind = CORE_OUTCOME,
                                     .session = session->id,
                                     .attempt = outcome.attempt,
                                     .ending = ending,
                                     .elapsed_us = outcome.elapsed_us});
    effects_carry_out(self, (event_cargo){.outcome = &outcome});
}

static void take_log(service *self, const worker_session *session, const Drover__AttemptLog *line) {
    core_attempt_view attempt;
    if (core_view_attempt(self->core, session->id, line->attempt, &attempt))
        run_log(self, (store_job_id){attempt.run, attempt.job}, session->info->name, "%s", line->text);
}

void on_report(service *self, const return_address *from, const Drover__Envelope *message) {
    const Drover__Report *report = message->report;
    worker_session *session = sender(self, message);
    if (!session) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__REJOIN,
                       "the coordinator does not know this worker");
        return;
    }
    session->peer = from->peer;
    service_step(self,
                 (core_event){.kind = CORE_REPORT, .session = session->id, .draining = report->draining});
    for (size_t i = 0; i < report->n_logs; i++)
        take_log(self, session, report->logs[i]);
    for (size_t i = 0; i < report->n_checkpoints; i++)
        take_checkpoint(self, session, report->checkpoints[i]);
    for (size_t i = 0; i < report->n_outcomes; i++)
        take_outcome(self, session, *report->outcomes[i]);
    if (report->goodbye)
        service_step(self, (core_event){.kind = CORE_LEAVE, .session = session->id});
    else if (report->heartbeat)
        take_heartbeat(self, session, report->heartbeat);
}

void on_attach(service *self, const return_address *from, const Drover__Envelope *message) {
    worker_session *session = sender(self, message);
    if (session) {
        session->bulk_peer = from->peer;
        session->has_bulk_peer = true;
    }
}

static bool is_addressed(const Drover__Relay *relay, uint64_t attempt) {
    for (size_t i = 0; i < relay->n_to; i++)
        if (relay->to[i] == attempt)
            return true;
    return false;
}

void on_relay(service *self, const return_address *from, const Drover__Envelope *message) {
    Drover__Relay *relay = message->relay;
    core_attempt_view team[CORE_MAX_HELPERS + 1];
    size_t count = sender(self, message) ? core_view_team(self->core, from->session, relay->from, team) : 0;
    for (size_t i = 0; i < count; i++) {
        const worker_session *member = session_find(self, team[i].session);
        if (team[i].id != relay->from && is_addressed(relay, team[i].id)) {
            return_address to = {.peer = member->has_bulk_peer ? member->bulk_peer : member->peer,
                                 .session = member->id};
            service_send(self, &to, ENVELOPE(RELAY, relay, relay));
        }
    }
}
