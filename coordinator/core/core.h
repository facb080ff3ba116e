/* The scheduler, as a state machine: core_step(state, event) appends effects.
 *
 * It has no sockets, SQL, clock or job kinds: time comes in events, and the same events give the same
 * effects. The caller commits the writes that a batch of effects implies before it sends anything, and ends
 * each batch with CORE_TICK, which alone hands out work.
 *
 * Invariants:
 * - A job succeeds once. Only an outcome from a live attempt, reported by its holder under its seal, counts.
 * - An attempt's number is never used again, and an attempt that has ended stays so.
 * - A job is queued or has live attempts, never both, and only once its parents have succeeded.
 * - The attempts in a worker's slot are alike. All but the first are leases ahead, which cost nothing to
 * lose.
 * - A worker's slots together take no more threads, memory or GPUs than it has.
 * - An exclusive attempt is the only one on its host.
 * - A team's attempts are on different workers, and begin and end together. Only its captain's has a result.
 *
 * Events lend their pointers for the call. After a failed step the core can only be freed. */
#ifndef DROVER_COORDINATOR_CORE_CORE_H
#define DROVER_COORDINATOR_CORE_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <drover/limits.h>

#include "common/error.h"

#define CORE_MAX_FAILURES 3    /* attempts that may fail before their job does */
#define CORE_MAX_LOSSES 10     /* workers that a job may lose with no checkpoint between */
#define CORE_MAX_SLOTS 256     /* of one worker */
#define CORE_MAX_AFFINITIES 16 /* remembered for one worker */
#define CORE_STRIKES 3 /* failures in a row, each of another job than the last, that set a worker aside */
#define CORE_SET_ASIDE_MS 300000
#define CORE_NO_DEADLINE INT64_MAX
/* Of one leader, with the members of its team and of theirs. */
#define CORE_MAX_HELPERS (DROVER_MAX_TEAM - 1)

typedef struct {
    uint64_t last_attempt; /* attempts are numbered on from here, where no other core's have been */
    uint32_t lease_ms;
    uint32_t heartbeat_ms;
    bool paused; /* hands out nothing until CORE_RESUME */
} core_config;

/* What a job asks of a worker. Strings are never NULL; an empty one asks nothing. */
typedef struct {
    uint32_t threads;
    uint64_t memory_bytes;
    bool commands;
    bool exclusive;
    const char *worker;
    const char *cpu_model;
    uint32_t numerics;
    const char *labels; /* a line, KEY=VALUE, for each */
    uint32_t gpus;
    uint32_t retries;
    uint32_t absent_timeout_s;
    uint32_t team_size; /* above 1: so many workers at once, each with all of these needs */
    /* For advice: each worker of a team of N would need own + divided / N. Zeros if it cannot have one. */
    uint64_t team_own_bytes, team_divided_bytes;
} core_needs;

/* What a worker has. Strings are never NULL. */
typedef struct {
    const char *name;
    const char *host;
    const char *cpu_model;
    uint32_t threads;
    uint64_t memory_bytes;
    bool commands;
    uint32_t numerics;
    const char *labels;
    uint32_t gpus;
    uint32_t slots;             /* 0 means 1 */
    uint32_t engine_threads;    /* for a job, not a command, that names none; 0 is one slot's share */
    uint64_t host_memory_bytes; /* for the jobs of all workers on its host; 0 is no limit */
} core_offer;

/* These numbers are stored. */
typedef enum {
    CORE_JOB_BLOCKED = 0,
    CORE_JOB_QUEUED = 1,
    CORE_JOB_RUNNING = 2,
    CORE_JOB_SUCCEEDED = 3,
    CORE_JOB_FAILED = 4,
    CORE_JOB_SKIPPED = 5,
    CORE_JOB_CANCELLED = 6,
} core_job_state;

/* The durable part of a job. The first three states are one to the store: the core works out which it is. */
typedef struct {
    core_job_state state;
    uint32_t attempts; /* that started and have ended */
    uint32_t rejections;
    uint8_t failures;
    uint8_t losses;
    bool cached;
} core_job_record;

typedef struct {
    core_needs needs;
    uint64_t affinity;       /* stands for its model; 0 for none */
    const uint32_t *parents; /* earlier jobs of the run */
    size_t parent_count;
    uint32_t max_helpers;
    bool cacheable;
    bool may_duplicate;
    bool may_displace;      /* it checkpoints when asked, so a higher priority may take its place */
    core_job_record record; /* zero for a new job */
} core_job_spec;

/* How an attempt ended. These numbers are stored. */
typedef enum {
    CORE_END_SUCCEEDED = 1,
    CORE_END_FAILED = 2,
    CORE_END_REJECTED = 3,
    CORE_END_RETURNED = 4,
    CORE_END_LOST = 5,
    CORE_END_REVOKED = 6, /* taken back, cancelled, or beaten by another attempt */
} core_ending;

typedef enum {
    CORE_ADD_RUN,    /* run, job_count, seal, owner, priority; that many CORE_ADD_JOB follow at once */
    CORE_ADD_JOB,    /* run, spec */
    CORE_ADOPT,      /* attempt, run, job, session, slot, offer (its host): a lease from before a restart */
    CORE_CACHED,     /* run, job: its result is known already */
    CORE_CANCEL,     /* run */
    CORE_RETRY,      /* run */
    CORE_RESUME,     /* run: if it is not 0, the other runs that the core has now are left as they are */
    CORE_JOIN,       /* session, offer */
    CORE_REPORT,     /* session, draining, round_trip_ms: any sign of life */
    CORE_DRAIN,      /* session: it is given nothing more */
    CORE_HEARTBEAT,  /* session, held, affinities */
    CORE_CHECKPOINT, /* session, attempt, seal */
    CORE_OUTCOME,    /* session, attempt, seal, ending (up to RETURNED), elapsed_us */
    CORE_LEAVE,      /* session: all that it holds is returned */
    CORE_TICK,
} core_event_kind;

typedef struct {
    core_event_kind kind;
    int64_t now_ms; /* never decreases */
    uint64_t run;
    uint32_t job;
    uint32_t job_count;
    uint64_t session;
    uint64_t attempt;
    uint64_t seal; /* a run's, which no other run has; or an attempt's, which is that plus its job's index */
    uint32_t slot;
    const char *owner;
    int32_t priority;
    uint32_t round_trip_ms;
    const core_job_spec *spec;
    const core_offer *offer;
    const uint64_t *held;
    size_t held_count;
    const uint64_t *affinities;
    size_t affinity_count;
    core_ending ending;
    uint64_t elapsed_us;
    bool draining;
} core_event;

typedef enum {
    CORE_LOOK_UP,          /* run, job: its parents are done; answer CORE_CACHED before the tick if it is */
    CORE_JOB_CHANGED,      /* run, job, record: write it */
    CORE_ATTEMPT_BEGAN,    /* attempt, run, job, session, slot, leader, captain, ahead, brief: write, send */
    CORE_ATTEMPT_MISSING,  /* the same fields: send it again */
    CORE_ATTEMPT_ENDED,    /* those, with ending, started and cacheable: write it and send its release */
    CORE_RELEASE,          /* attempt, session: it is not live */
    CORE_SAVE_CHECKPOINT,  /* attempt, run, job, session: the event's checkpoint counts */
    CORE_TEAM_CHANGED,     /* attempt (the leader's), session */
    CORE_SUSPEND,          /* attempt, run, job, session, again: ask it to make way */
    CORE_UNLOAD,           /* session: ask it to free its idle slots' memory */
    CORE_JOB_GIVEN_UP,     /* run, job: it is about to fail, for its absent_timeout_s */
    CORE_JOB_REPRIEVED,    /* run, job, session: it failed there, and is queued for other workers */
    CORE_WORKER_SET_ASIDE, /* session, and the run and job that it failed last */
    CORE_WORKER_GONE,      /* session, ending; follows the ends of its attempts */
    CORE_RUN_OVER,         /* run, counts: every job has ended, and the core has forgotten the run */
} core_effect_kind;

typedef struct {
    uint32_t in_state[CORE_JOB_CANCELLED + 1];
    uint32_t cached;
    uint32_t retried;
} core_counts;

typedef struct {
    core_effect_kind kind;
    uint64_t run;
    uint32_t job;
    uint64_t session;
    uint64_t attempt;
    uint64_t leader;  /* not 0 for a helper's lease, which is never stored */
    uint64_t captain; /* not 0 for a member's, which is not either */
    /* In the end of a captain's attempt that a member's has caused: that one, and its session. */
    uint64_t cause, cause_session;
    uint32_t slot;
    bool again;
    bool ahead;
    bool brief; /* such jobs take milliseconds */
    bool started;
    bool cacheable;
    core_ending ending;
    core_job_record record;
    core_counts counts;
} core_effect;

/* The caller owns the list, empties it by setting `count` to 0, and frees `items`. */
typedef struct {
    core_effect *items;
    size_t count;
    size_t capacity;
    int64_t deadline_ms; /* set by CORE_TICK: when the next is due, if nothing happens sooner */
} core_effects;

typedef struct core_state core_state;

/* NULL when out of memory. */
core_state *core_new(const core_config *config);
void core_free(core_state *core);

/* Events about unknown runs, jobs, sessions and attempts are harmless. Fails only when out of memory. */
drover_status core_step(core_state *core, const core_event *event, core_effects *effects, drover_error *err);

#endif
