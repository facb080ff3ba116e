/* The inside of the core, shared by its files and by nothing else. Each file calls only those that are
 * declared above it here.
 *
 * The core owns its owners, runs, workers and hosts; a run its jobs and queues; a worker's slots their
 * attempts. */
#ifndef DROVER_COORDINATOR_CORE_STATE_H
#define DROVER_COORDINATOR_CORE_STATE_H

#include "coordinator/core/core.h"
#include "coordinator/core/id_map.h"

#define NO_JOB UINT32_MAX

/* A slot holds about this much work, which bounds how long another run can be kept waiting by it. */
#define HORIZON_US 50000

typedef struct core_attempt core_attempt;
typedef struct core_queue core_queue;
typedef struct core_host core_host;
typedef struct core_owner core_owner;

/* The jobs of one run that are alike to the scheduler, so that the cost of placing one does not grow with
 * their number. */
struct core_queue {
    core_queue *next;
    core_needs needs; /* owns its strings */
    uint64_t affinity;
    uint64_t failed_on[CORE_MAX_FAILURES - 1]; /* sessions that these jobs would rather not meet again */
    bool reprieved;                            /* they prefer a worker that has succeeded in this run */
    uint32_t first;                            /* of the queued jobs */
    uint32_t last;
    uint32_t queued;
    uint32_t unfinished;
    uint64_t typical_us; /* a moving mean of recent successes; 0 before the first */
    uint64_t stuck_pass; /* the last pass in which no free slot could take these */
    uint64_t reserved;   /* the session that was kept for these in that pass, or 0 */

    /* Of teams: */
    int64_t patience_ms; /* for which free workers are kept for these; 0 until they are */
    int64_t holding_from_ms, yield_until_ms;
    bool yielding;          /* in this pass, others may have those workers */
    uint64_t yielded_after; /* the last attempt before that */

    /* Under absent_timeout_s: */
    uint64_t witness;       /* a session that suits these, or 0 */
    uint64_t roster;        /* the core's, when none was found */
    int64_t absent_from_ms; /* counts while `roster` is not 0 */
};

typedef struct {
    core_job_record record;
    core_queue *queue;
    core_attempt *attempts; /* live, and not helpers' */
    uint32_t previous;      /* in its queue */
    uint32_t next;          /* there, or among a standing's doubtful jobs */
    uint32_t parents_left;
    uint32_t first_child; /* in the run's edges */
    uint8_t max_helpers;
    uint8_t reprieves;
    bool cacheable;
    bool may_duplicate;
    bool may_displace;
} core_job;

typedef struct {
    uint32_t child;
    uint32_t next; /* the parent's next edge */
} core_edge;

/* What an owner or a run has had of the cluster. */
typedef struct {
    uint32_t slots;   /* now, helpers aside */
    uint64_t used_ms; /* slot time so far, which breaks ties */
} core_share;

struct core_owner {
    core_owner *next;
    char *name;
    uint32_t runs;
    core_share share;
};

/* How one worker has done at one run's commands. */
typedef struct {
    bool proven;       /* it has succeeded at one */
    uint32_t streak;   /* failures since its last success */
    uint32_t doubtful; /* the first of the jobs that those ended */
} core_standing;

typedef struct {
    uint64_t id;
    uint64_t seal;
    core_owner *owner;
    int32_t priority;
    bool dormant; /* none of its jobs is handed out */
    core_job *jobs;
    uint32_t job_count;
    uint32_t jobs_expected;
    uint32_t unfinished;
    core_edge *edges;
    uint32_t edge_count;
    uint32_t edge_capacity;
    core_queue *queues; /* in the order of their first jobs */
    core_share share;
    uint64_t stuck_pass;
    uint64_t displacing_pass;

    id_map standings;       /* by session */
    bool proven;            /* some worker is */
    bool hopeless;          /* its commands seem to fail everywhere, until one succeeds */
    int64_t doubt_until_ms; /* when to stop waiting for another worker's word; 0 if it is not */
} core_run;

/* What jobs take of a worker or of a host. Threads are counted in parts, as many to a thread as the worker
 * has slots, so that a slot's share is a whole number. */
typedef struct {
    int64_t slots, thread_parts, memory_bytes, gpus, exclusive;
} core_load;

typedef enum {
    LOAD_JOBS,
    LOAD_HELPERS,
    LOAD_LEAVING,  /* those of the jobs that were asked to make way */
    LOAD_RESERVED, /* in this pass, for jobs whose turn it is and that do not fit yet */
    LOAD_PROMISED, /* in this pass, to jobs that others are making way for */
    LOAD_KINDS
} core_load_kind;

struct core_host {
    core_host *next;
    char *name;
    uint32_t workers;
    core_load loads[LOAD_KINDS];
    int64_t idle_bytes; /* that its idle slots may still have loaded */
    int32_t floor;      /* while jobs are leaving, the priority for which they are */
};

typedef struct {
    core_attempt *first; /* running */
    core_attempt *last;
    uint32_t held;
    core_load load;     /* what the attempts take, one at a time */
    uint64_t loaded;    /* the affinity of its latest job */
    int64_t idle_bytes; /* that job's memory, while the slot is idle and may keep its model */
} core_slot;

typedef struct {
    uint64_t session;
    core_offer offer; /* owns its strings, but for the host's */
    core_host *host;
    bool joined;
    bool draining;
    int64_t seen_ms;
    uint32_t round_trip_ms;
    core_slot *slots;
    uint32_t slot_count;
    core_load loads[LOAD_KINDS];
    int64_t idle_bytes;
    uint64_t affinities[CORE_MAX_AFFINITIES];
    size_t affinity_count;
    uint32_t strikes;
    uint64_t struck_run; /* the job of the last strike */
    uint32_t struck_job;
    int64_t aside_until_ms;
    uint64_t gave_up_on; /* a leader that it stopped helping */
    uint64_t succeeded;
    uint64_t failed;
} core_worker;

struct core_attempt {
    uint64_t id;
    core_run *run;
    uint32_t job;
    core_worker *worker;
    uint32_t slot;
    core_attempt *next_held;
    core_attempt *sibling; /* the next of its job's attempts, its leader's helpers or its captain's members */
    core_attempt *leader;  /* of a helper, and of that helper's members */
    core_attempt *captain, *members;
    uint32_t place; /* in its team; the captain's is 0 */
    core_attempt *helpers;
    uint32_t helper_count;
    bool started;
    bool adopted; /* from before a restart, and not yet sent in this epoch */
    bool leaving; /* it was asked to make way */
    int64_t started_ms;
    int64_t sent_ms;
};

struct core_state {
    core_config config;
    id_map runs;
    id_map workers;
    core_host *hosts;
    core_owner *owners;
    uint64_t last_attempt;
    uint64_t pass;
    uint64_t roster; /* counts the workers that have joined, from 1 */
    int64_t now_ms;
    int64_t charged_ms;         /* shares have been charged for their slots up to here */
    core_worker **free_workers; /* scratch for a pass: those with a slot that has no job */
    size_t free_count;
    bool teams_yield;
    core_effects *effects; /* of the step in progress */
    bool out_of_memory;
};

/* Workers by their places. */
typedef struct {
    core_worker *workers[DROVER_MAX_TEAM];
    uint32_t size;
} core_team;

/* What an attempt is to others. Zeros for a job's own. */
typedef struct {
    core_attempt *leader, *captain;
    uint32_t place;
} core_role;

static inline bool queue_has_teams(const core_queue *queue) {
    return queue->needs.team_size > 1;
}

/* Stands for the weights that the holder of that place loads. */
static inline uint64_t queue_affinity(const core_queue *queue, uint32_t place) {
    return queue->affinity && queue_has_teams(queue)
               ? queue->affinity + (uint64_t)queue->needs.team_size * DROVER_MAX_TEAM + place
               : queue->affinity;
}

static inline core_attempt *attempt_captain(core_attempt *attempt) {
    return attempt->captain ? attempt->captain : attempt;
}

static inline bool job_has_ended(const core_job *job) {
    return job->record.state >= CORE_JOB_SUCCEEDED;
}

static inline core_job *attempt_job(const core_attempt *attempt) {
    return &attempt->run->jobs[attempt->job];
}

static inline core_slot *attempt_slot(const core_attempt *attempt) {
    return &attempt->worker->slots[attempt->slot];
}

static inline uint64_t attempt_seal(const core_attempt *attempt) {
    return attempt->run->seal + attempt->job;
}

static inline core_worker *worker_at(const core_state *core, size_t position) {
    return core->workers.entries[position].value;
}

static inline core_run *run_at(const core_state *core, size_t position) {
    return core->runs.entries[position].value;
}

static inline bool worker_takes_work(const core_worker *worker) {
    return worker->joined && !worker->draining;
}

static inline bool worker_is_set_aside(const core_state *core, const core_worker *worker) {
    return core->now_ms < worker->aside_until_ms;
}

/* ---- state.c. Running out of memory marks the core, and the step fails at its end. ---- */

void core_emit(core_state *core, core_effect effect);
void *core_allocate(core_state *core, size_t count, size_t size);
char *core_copy_text(core_state *core, const char *text);
void core_wake_at(core_state *core, int64_t deadline_ms);

/* ---- fit.c ---- */

typedef enum {
    LACKS_NAME,
    LACKS_CPU_MODEL,
    LACKS_LABELS,
    LACKS_NUMERICS,
    LACKS_COMMANDS,
    LACKS_GPUS,
    LACKS_THREADS,
    LACKS_MEMORY,
    LACKS_NOTHING
} core_lack;

/* The first thing, in that order, that keeps the worker from ever taking such a job. */
core_lack worker_lacks(const core_worker *worker, const core_needs *needs);
/* Whether it lacks nothing, and takes work. */
bool worker_suits(const core_worker *worker, const core_needs *needs);
/* Whether it suits the jobs, and the workers that have less against them could not do one without it. */
bool worker_may_take(const core_state *core, const core_worker *worker, const core_run *run,
                     const core_queue *queue);

/* Whether it is not among those of `team`, and its host could hold it beside them. */
bool team_admits(const core_team *team, const core_worker *worker, const core_needs *needs);
/* How many of one job's places the workers could fill, if all were idle. */
uint32_t team_candidates(const core_state *core, const core_run *run, const core_queue *queue);
static inline bool team_could_form(const core_state *core, const core_run *run, const core_queue *queue) {
    return !queue_has_teams(queue) || team_candidates(core, run, queue) == queue->needs.team_size;
}

uint32_t worker_threads_for(const core_worker *worker, const core_needs *needs);
core_load worker_load_of(const core_worker *worker, const core_needs *needs);
/* Adds `load` times `sign`; the second, to the worker and to its host. */
void load_add(core_load *sum, const core_load *load, int sign);
void worker_add_load(core_worker *worker, core_load_kind kind, const core_load *load, int sign);

/* What is taken of a worker and of its host. */
typedef struct {
    core_load worker, host;
} core_usage;

#define WITH(kind) (1U << (kind))
/* The sum of the jobs and the other `kinds`, but less those that are leaving if that is among them. */
core_usage worker_usage(const core_worker *worker, unsigned kinds);

/* The first three are the host's. */
typedef enum {
    SHORT_OF_QUIET, /* a timing job has the host */
    SHORT_OF_HOST,  /* this is one, and the host is busy */
    SHORT_OF_HOST_MEMORY,
    SHORT_OF_SLOTS,
    SHORT_OF_GPUS,
    SHORT_OF_MEMORY,
    SHORT_OF_THREADS,
    SHORT_OF_NOTHING
} core_shortage;

/* What keeps the worker from starting such a job beside `usage`. */
core_shortage worker_short_of(const core_worker *worker, const core_needs *needs, const core_usage *usage);
/* Whether it could start one of the run's now, beside its jobs, the reservations and the other `kinds`. */
bool worker_has_room(const core_worker *worker, const core_run *run, const core_needs *needs, unsigned kinds);

/* Whose turn it is, if `run` had `fewer` slots than it has. */
bool run_comes_first(const core_run *run, uint32_t fewer, const core_run *other);

/* ---- queues.c ---- */

/* Finds or makes the run's queue that is like `pattern`. */
core_queue *queue_like(core_state *core, core_run *run, const core_queue *pattern);
void queues_free(core_run *run);
void job_enqueue(core_run *run, uint32_t index);
void job_requeue(core_run *run, uint32_t index);
void job_dequeue(core_run *run, uint32_t index);
/* Moves an unfinished job that is not queued to the queue of those that avoid this worker. */
void job_avoid_worker(core_state *core, core_run *run, uint32_t index, uint64_t session);

/* ---- attempts.c ---- */

/* NULL when out of memory. */
core_attempt *attempt_begin(core_state *core, core_worker *worker, uint32_t slot, core_run *run, uint32_t job,
                            core_role role);
void attempt_adopt(core_state *core, core_worker *worker, uint32_t slot, core_run *run, uint32_t job,
                   uint64_t id);
void attempt_resend(core_state *core, core_attempt *attempt);
/* With its team. */
void attempt_ask_to_leave(core_state *core, core_attempt *attempt);
/* Frees it, its team and its helpers. What becomes of its job is the caller's affair. */
void attempt_end(core_state *core, core_attempt *attempt, core_ending ending);
core_attempt *attempt_find(const core_worker *worker, uint64_t id);
/* Brings the slot's load up to date, as when its worker has said what it is. */
void slot_weigh(core_worker *worker, uint32_t slot);
void slot_set_idle_bytes(core_worker *worker, core_slot *slot, int64_t bytes);

/* ---- jobs.c ---- */

void job_open(core_state *core, core_run *run, uint32_t index);
void job_changed(core_state *core, const core_run *run, uint32_t index);
void job_close(core_state *core, core_run *run, uint32_t index, core_job_state state);
/* Closes it, and frees or skips its children. */
void job_end(core_state *core, core_run *run, uint32_t index, core_job_state state);
/* Ends the attempt, and then ends its job or queues it again. */
void attempt_settle(core_state *core, core_attempt *attempt, core_ending ending, uint64_t elapsed_us);
void attempt_revoke(core_state *core, core_attempt *attempt);
void slot_revoke_leases_ahead(core_state *core, core_slot *slot);

/* ---- blame.c ---- */

/* Settles an attempt that its worker has ended, and judges the worker by it. */
void blame_take_outcome(core_state *core, core_attempt *attempt, core_ending ending, uint64_t elapsed_us);
/* Once a tick, before a run that has no unfinished job is retired. */
void blame_review(core_state *core, core_run *run);
void blame_forget(core_run *run);

/* ---- runs.c ---- */

void run_add(core_state *core, const core_event *event);
void run_add_job(core_state *core, core_run *run, const core_job_spec *spec);
void run_cancel(core_state *core, core_run *run);
void run_retry(core_state *core, core_run *run);
void run_watch_absence(core_state *core, core_run *run);
void run_free(core_state *core, core_run *run);

/* ---- workers.c ---- */

/* Finds or adds the worker, with at least this many slots. */
core_worker *worker_require(core_state *core, uint64_t session, const char *host, uint32_t slots);
void worker_join(core_state *core, uint64_t session, const core_offer *offer);
void worker_heartbeat(core_state *core, core_worker *worker, const core_event *event);
void worker_drain(core_state *core, core_worker *worker);
void worker_remove(core_state *core, core_worker *worker, core_ending ending);
void worker_free(core_state *core, core_worker *worker);

/* ---- The parts of a pass, in order: placement.c, displacement.c, lookahead.c and spare.c ---- */

void placement_fill_free_slots(core_state *core);
/* What makes one slot better than another for a job; a higher bit outweighs the lower ones. */
enum { MERIT_FITS = 1, MERIT_HAS_MODEL = 2, MERIT_MODEL_LOADED = 4, MERIT_NOT_HELPING = 8, MERIT_ALL = 15 };
/* That of the worker's best slot. */
unsigned placement_merit(const core_worker *worker, uint64_t affinity);
/* Begins the job on a free worker, clearing helpers away unless it is to be one. NULL when out of memory. */
core_attempt *placement_begin(core_state *core, core_worker *worker, core_run *run, uint32_t job,
                              core_role role);
/* Keeps what one of the jobs needs on a free worker that `kept` admits, and returns that worker or NULL. */
core_worker *placement_reserve(core_state *core, const core_run *run, core_queue *queue,
                               const core_team *kept);

/* teams.c, which is one module with placement.c. `leader` is NULL unless the team is to help it. */
bool team_choose(const core_state *core, const core_run *run, const core_queue *queue,
                 const core_attempt *leader, core_team *team);
void team_start(core_state *core, const core_team *team, core_run *run, uint32_t job, core_attempt *leader);
/* It is the run's turn, and no team could be chosen. */
void team_wait(core_state *core, const core_run *run, core_queue *queue);
/* Once the runs of one priority have had their turns. */
void teams_stop_yielding(core_state *core);

void displacement_make_way(core_state *core);
void lookahead_extend_leases(core_state *core);
void spare_use_free_slots(core_state *core);

#endif
