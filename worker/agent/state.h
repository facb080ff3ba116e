/* The inside of the agent: agent.c takes events and decides, and speech.c makes its messages. */
#ifndef DROVER_WORKER_AGENT_STATE_H
#define DROVER_WORKER_AGENT_STATE_H

#include "worker/agent/agent.h"
#include "worker/agent/holdings.h"

#define NEVER INT64_MAX
#define MAX_LOGS 64

typedef struct {
    holding *running;
    bool released; /* it is no longer among those held, and is freed when it ends */
    bool suspend_due, suspend_sent, abort_sent;
    Drover__Progress *progress;
    arena progress_memory;
} agent_slot;

struct agent {
    agent_options options;
    int64_t now_ms;

    uint64_t epoch; /* 0 until welcomed */
    int64_t heartbeat_ms, lease_ms;
    int64_t beat_due_ms; /* of the next Hello or heartbeat */
    int64_t last_beat_ms, heard_ms, dialled_ms;
    int64_t disconnected_ms, report_due_ms; /* NEVER if connected, or if nothing waits */
    uint64_t reports, answered; /* the numbers of the last report, and of the last that was taken */
    uint64_t timed;             /* the heartbeat whose answer is being timed, or 0 */
    int64_t timed_ms, round_trip_ms;

    holdings held;
    agent_slot slots[AGENT_MAX_SLOTS];
    uint32_t slot_count, running_count;
    Drover__AttemptLog *logs[MAX_LOGS];
    size_t log_count;
    hash256 affinities[AGENT_MAX_AFFINITIES];
    size_t affinity_count;

    int64_t started_ms, busy_ms;
    int64_t stopped_ms; /* NEVER until it is stopped */
    bool hurried;
    bool drained; /* it finishes what runs, and leaves */

    Drover__Envelope envelope;
    buffer actions; /* agent_action */
    arena log_memory, step_memory;
};

static inline int64_t earlier(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t later(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline bool is_stopping(const agent *self) {
    return self->stopped_ms != NEVER;
}

/* Whether `due_ms` has come. If not, the agent asks to be woken then. */
static inline bool is_due(const agent *self, int64_t due_ms, agent_effects *effects) {
    if (due_ms > self->now_ms)
        effects->deadline_ms = earlier(effects->deadline_ms, due_ms);
    return due_ms <= self->now_ms;
}

/* Sets `send`, if anything is due. */
void agent_speak(agent *self, agent_effects *effects);

#endif
