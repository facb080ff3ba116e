/* A worker's side of the protocol, as a pure step function: an event goes in, effects come out.
 *
 * The agent has no socket, clock, file or process. Its shell carries messages and runs one attempt at a time
 * in each slot: it fetches the inputs, executes the job and uploads what that made, before it reports a
 * checkpoint or an end.
 *
 * Invariants:
 * - Every start is answered by exactly one AGENT_ENDED, even after an abort, and the slot has no other start
 *   before it.
 * - What is running, released or not, takes no more memory or GPUs than the worker has, and a timing job runs
 *   alone.
 * - An attempt is held, and its outcome resent, until the coordinator releases it. Losing the coordinator
 * stops nothing: only the coordinator decides that an attempt is lost.
 * - An event is borrowed for the step. Effects are lent until the next step, except an assignment, which
 * stays valid until the step that takes its AGENT_ENDED. */
#ifndef DROVER_WORKER_AGENT_AGENT_H
#define DROVER_WORKER_AGENT_AGENT_H

#include <stdbool.h>
#include <stdint.h>

#include "common/hash.h"
#include "proto/schemas/wire.pb-c.h"

/* After a stop, the running job has this long to checkpoint, and the agent this long to be gone. */
#define AGENT_SUSPEND_MS 20000
#define AGENT_LEAVE_MS 26000
/* A result must fit in a frame, beside the rest of its report. */
#define AGENT_MAX_RESULT_BYTES ((size_t)12 << 20)
#define AGENT_MAX_AFFINITIES 16
#define AGENT_MAX_SLOTS 256

typedef struct agent agent;

typedef struct {
    const Drover__WorkerInfo *info; /* borrowed for the agent's life */
    const Drover__Peer *peer;       /* likewise; NULL unless it listens for other workers */
    uint64_t session;               /* random, and not 0 */
    int64_t idle_timeout_ms;        /* stop after this long without a job; 0: never */
    int64_t time_limit_ms;          /* stop this long after the start; 0: never */
} agent_options;

typedef enum {
    AGENT_TICK,         /* the deadline has come; harmless at any other time */
    AGENT_CONNECTED,    /* the link has a new connection. It is assumed to be up at the start */
    AGENT_DISCONNECTED, /* the link has none */
    AGENT_MESSAGE,      /* `message` came from the coordinator */
    AGENT_STOP,         /* checkpoint, hand everything back and leave; a second one leaves at once */
    AGENT_CACHED,       /* `affinities`, latest first, are those of the models now in the cache */
    /* These are about the attempt that was started in `slot`: */
    AGENT_PROGRESS,   /* `progress` */
    AGENT_LOG,        /* `text` */
    AGENT_CHECKPOINT, /* `checkpoint`, whose blobs the coordinator has */
    AGENT_ENDED,      /* `outcome`, likewise; the agent fills in its attempt and its last progress */
} agent_event_kind;

typedef struct {
    agent_event_kind kind;
    int64_t now_ms; /* never goes back */
    uint32_t slot;
    const Drover__Envelope *message;
    const hash256 *affinities;
    size_t affinity_count;
    const Drover__Progress *progress;
    const char *text;
    const Drover__Checkpoint *checkpoint;
    const Drover__AttemptOutcome *outcome;
} agent_event;

typedef enum {
    AGENT_START,   /* `assignment` */
    AGENT_TEAM,    /* `team` is the running attempt's */
    AGENT_SUSPEND, /* ask the running attempt to checkpoint and end as RETURNED */
    AGENT_ABORT,   /* end the running attempt; its outcome no longer matters */
} agent_action_kind;

typedef struct {
    agent_action_kind kind;
    uint32_t slot;
    const Drover__Assignment *assignment;
    const Drover__Team *team;
} agent_action;

typedef struct {
    const Drover__Envelope *send; /* may be dropped */
    bool redial;                  /* the silence has been long: drop the connection and dial again */
    const agent_action *actions;
    size_t action_count;
    bool unload;         /* after those, idle slots must free their memory */
    const char *notice;  /* a line for the worker's log */
    bool leave;          /* send, then end the process; no more steps */
    int64_t deadline_ms; /* of the next AGENT_TICK */
} agent_effects;

/* The first step should be a tick. Returns NULL when out of memory. */
agent *agent_create(const agent_options *options, int64_t now_ms);
void agent_destroy(agent *self);

/* Fails, and the worker must end, when out of memory or when the coordinator refuses it for good. */
drover_status agent_step(agent *self, const agent_event *event, agent_effects *effects, drover_error *err);

/* The coordinator's epoch, or 0 while not welcomed. */
uint64_t agent_epoch(const agent *self);

#endif
