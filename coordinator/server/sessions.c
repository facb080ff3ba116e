/* What workers say: hellos and reports. And who is to drain. */
#include "coordinator/server/service_state.h"

#include <stdlib.h>
#include <string.h>

#include "common/log.h"

#define MAX_WORKERS 16384
#define MAX_INFO_BYTES 16384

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
    session->drained = store_is_draining(self->store, id);
    if (!session_describe(self, session, info) ||
        !service_check(self, id_map_put(&self->sessions, id, session))) {
        session_remove(self, session);
        return NULL;
    }
    return session;
}

void session_remove(service *self, worker_session *session) {
    id_map_remove(&self->sessions, session->id);
    swarms_forget(&self->swarms, &session->listener);
    arena_free(&session->memory);
    buffer_free(&session->progress);
    orders_clear(session);
    free(session);
}

size_t sessions_joined(const service *self) {
    size_t count = 0;
    for (size_t i = 0; i < self->sessions.count; i++)
        count += ((const worker_session *)self->sessions.entries[i].value)->joined;
    return count;
}

const char *labels_text(service *self, Drover__Label *const *labels, size_t count, arena *memory) {
    buffer lines = {0};
    for (size_t i = 0; i < count; i++)
        buffer_printf(&lines, "%s=%s\n", labels[i]->key, labels[i]->value);
    const char *text = count > 0 ? arena_strdup(memory, buffer_text(&lines)) : "";
    bool whole = service_check(self, text && !lines.failed);
    buffer_free(&lines);
    return whole ? text : "";
}

static void join(service *self, worker_session *session) {
    const Drover__WorkerInfo *info = session->info;
    core_offer offer = {.name = info->name,
                        .host = info->host,
                        .cpu_model = info->cpu,
                        .threads = info->threads,
                        .memory_bytes = info->memory_bytes,
                        .commands = info->commands,
                        .numerics = info->numerics,
                        .labels = labels_text(self, info->labels, info->n_labels, &self->scratch),
                        .gpus = (uint32_t)info->n_gpus,
                        .slots = info->slots,
                        .engine_threads = info->engine_threads,
                        .host_memory_bytes = info->host_memory_bytes};
    service_step(self, (core_event){.kind = CORE_JOIN, .session = session->id, .offer = &offer});
    if (session->drained)
        service_step(self, (core_event){.kind = CORE_DRAIN, .session = session->id});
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
    if (message->hello->peer && !peer_read(message->hello->peer, &(peer_card){0})) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__INPUT,
                       "a worker that listens for others needs a key, a port and a numeric address");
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
        links_take_hello(session, from, message->hello);
        join(self, session);
        Drover__Welcome welcome = DROVER__WELCOME__INIT;
        welcome.heartbeat_ms = self->heartbeat_ms;
        welcome.lease_ms = self->options.lease_ms;
        service_send(self, from, ENVELOPE(WELCOME, welcome, &welcome));
    }
}

worker_session *session_of_sender(const service *self, const Drover__Envelope *message) {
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
    links_repeat_teams(self, session);
    Drover__Heartbeat kept = DROVER__HEARTBEAT__INIT;
    kept.running = heartbeat->running;
    kept.n_running = heartbeat->n_running;
    size_t slots = session->info->slots < CORE_MAX_SLOTS ? session->info->slots + 1 : CORE_MAX_SLOTS;
    if (kept.n_running > 0 &&
        drover__heartbeat__get_packed_size(&kept) <= slots * SERVICE_MAX_PROGRESS_BYTES) {
        buffer_free(&session->progress);
        codec_pack(&kept.base, &session->progress);
        service_check(self, !session->progress.failed);
    }
}

static void take_checkpoint(service *self, const worker_session *session,
                            const Drover__CheckpointReport *report) {
    /* One whose blobs are not here would be worse than the one before it. */
    if (report->checkpoint && results_have_blobs(self, &report->checkpoint->base, NULL)) {
        effects_queue(self, (core_event){.kind = CORE_CHECKPOINT,
                                         .session = session->id,
                                         .attempt = report->attempt,
                                         .seal = report->seal});
        effects_carry_out(self, (event_cargo){.checkpoint = report->checkpoint});
        /* It goes if the attempt had ended. */
        gc_offer(self, report->checkpoint->state);
    }
}

static void take_log(service *self, const worker_session *session, const Drover__AttemptLog *line) {
    core_attempt_view attempt;
    if (core_view_attempt(self->core, session->id, line->attempt, &attempt))
        run_log(self, (store_job_id){attempt.run, attempt.job}, session->info->name, "%s", line->text);
}

void on_report(service *self, const return_address *from, const Drover__Envelope *message) {
    const Drover__Report *report = message->report;
    worker_session *session = session_of_sender(self, message);
    if (!session) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__REJOIN,
                       "the coordinator does not know this worker");
        return;
    }
    session->peer = from->peer;
    session->last_request = from->request;
    service_step(self, (core_event){.kind = CORE_REPORT,
                                    .session = session->id,
                                    .draining = report->draining,
                                    .round_trip_ms = report->round_trip_ms});
    for (size_t i = 0; i < report->n_logs; i++)
        take_log(self, session, report->logs[i]);
    for (size_t i = 0; i < report->n_checkpoints; i++)
        take_checkpoint(self, session, report->checkpoints[i]);
    outcomes_take(self, session->id, report);
    if (report->goodbye)
        service_step(self, (core_event){.kind = CORE_LEAVE, .session = session->id});
    else if (report->heartbeat)
        take_heartbeat(self, session, report->heartbeat);
}

void on_drain(service *self, const return_address *from, const Drover__Envelope *message) {
    Drover__DrainReply reply = DROVER__DRAIN_REPLY__INIT;
    for (size_t i = 0; i < self->sessions.count; i++) {
        worker_session *session = self->sessions.entries[i].value;
        core_worker_view view;
        if (strcmp(session->info->name, message->drain->worker) != 0 ||
            !core_view_worker(self->core, session->id, &view))
            continue;
        if (!session->drained)
            log_info("worker %s is draining", session->info->name);
        session->drained = session->has_orders = true;
        store_write_drain(self->store, session->id, true);
        service_step(self, (core_event){.kind = CORE_DRAIN, .session = session->id});
        reply.workers++;
        reply.running += view.jobs;
    }
    if (reply.workers > 0) {
        service_send(self, from, ENVELOPE(DRAIN_REPLY, drain_reply, &reply));
    } else {
        service_refuse(self, from, DROVER__REFUSAL__CODE__INPUT,
                       "no worker called '%.100s' is connected; drover workers lists them",
                       message->drain->worker);
    }
}
