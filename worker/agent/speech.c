/* What the agent says, and when. */
#include "worker/agent/state.h"

#define HELLO_MS 1000

static Drover__Heartbeat *make_heartbeat(agent *self) {
    arena *memory = &self->step_memory;
    Drover__Heartbeat *beat = CODEC_NEW(memory, Heartbeat, heartbeat);
    uint64_t *held = ARENA_NEW(memory, uint64_t, self->held.count);
    ProtobufCBinaryData *affinities = ARENA_NEW(memory, ProtobufCBinaryData, self->affinity_count);
    Drover__AttemptProgress **running = ARENA_NEW(memory, Drover__AttemptProgress *, self->running_count);
    if (memory->failed)
        return NULL;
    for (beat->held = held; beat->n_held < self->held.count; beat->n_held++)
        held[beat->n_held] = self->held.items[beat->n_held]->number;
    for (beat->affinities = affinities; beat->n_affinities < self->affinity_count; beat->n_affinities++)
        affinities[beat->n_affinities] =
            (ProtobufCBinaryData){HASH_BYTES, self->affinities[beat->n_affinities].bytes};
    beat->running = running;
    for (const agent_slot *slot = self->slots; slot < self->slots + self->slot_count; slot++) {
        Drover__AttemptProgress *entry =
            slot->progress && !slot->released ? CODEC_NEW(memory, AttemptProgress, attempt_progress) : NULL;
        if (entry) {
            entry->attempt = slot->running->number;
            entry->progress = slot->progress;
            running[beat->n_running++] = entry;
        }
    }
    return beat;
}

static void make_report(agent *self, bool beat, bool goodbye) {
    Drover__Report *report = CODEC_NEW(&self->step_memory, Report, report);
    if (!report)
        return;
    if (beat || goodbye)
        holdings_repeat(&self->held, self->answered);
    self->envelope.request = ++self->reports;
    bool more = holdings_report(&self->held, self->reports, report, &self->step_memory);
    if (beat && !self->timed) {
        self->timed = self->reports;
        self->timed_ms = self->now_ms;
    }
    report->round_trip_ms = (uint32_t)earlier(self->round_trip_ms, UINT32_MAX);
    report->heartbeat = beat ? make_heartbeat(self) : NULL;
    report->logs = self->logs;
    report->n_logs = self->log_count;
    report->draining = is_stopping(self) || self->drained;
    report->goodbye = goodbye;
    self->log_count = 0;
    self->report_due_ms = more ? self->now_ms + 1 : NEVER;
    self->envelope.body_case = DROVER__ENVELOPE__BODY_REPORT;
    self->envelope.report = report;
}

static void make_hello(agent *self) {
    self->envelope.body_case = DROVER__ENVELOPE__BODY_HELLO;
    self->envelope.hello = CODEC_NEW(&self->step_memory, Hello, hello);
    if (self->envelope.hello) {
        self->envelope.hello->info = (Drover__WorkerInfo *)self->options.info;
        self->envelope.hello->peer = (Drover__Peer *)self->options.peer;
    }
}

void agent_speak(agent *self, agent_effects *effects) {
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
    if (self->epoch != 0)
        effects->deadline_ms = earlier(effects->deadline_ms, self->report_due_ms);
}
