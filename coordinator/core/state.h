/* The inside of the core, shared by its files and by nothing else.
 *
 * The core owns its runs, workers and hosts; a run its jobs and queues; a worker its attempts. */
#ifndef DROVER_COORDINATOR_CORE_STATE_H
#define DROVER_COORDINATOR_CORE_STATE_H

#include "coordinator/core/core.h"
#include "coordinator/core/id_map.h"

#define NO_JOB UINT32_MAX

/* A worker holds about this much work, which bounds how long another run can be kept waiting by it. */
#define HORIZON_US 50000

typedef struct core_attempt core_attempt;
typedef struct core_queue core_queue;
typedef struct core_host core_host;

/* The jobs of one run that are alike to the scheduler, so that the cost of placing one does not grow with
 * their number. */
struct core_queue {
    core_queue *next;
    core_needs needs; /* owns its strings */
    uint64_t affinity;
    uint64_t failed_on[CORE_MAX_FAILURES - 1]; /* sessions that these jobs would rather not meet again */
    uint32_t first;                            /* of the queued jobs */
    uint32_t last;
    uint32_t queued;
    uint32_t unfinished;
    uint64_t typical_us; /* a moving mean of recent successes; 0 before the first */
    uint64_t stuck_pass; /* the last pass in which no free worker could take these */
};

typedef struct {
    core_job_record record;
    core_queue *queue;
    core_attempt *attempts; /* live, and not helpers' */
    uint32_t previous;      /* in its queue */
    uint32_t next;
    uint32_t parents_left;
    uint32_t first_child; /* in the run's edges */
    uint8_t max_helpers;
    bool cacheable;
    bool may_duplicate;
} core_job;

typedef struct {
    uint32_t child;
    uint32_t next; /* the parent's next edge */
} core_edge;

typedef struct {
    uint64_t id;
    core_job *jobs;
    uint32_t job_count;
    uint32_t jobs_expected;
    uint32_t unfinished;
    core_edge *edges;
    uint32_t edge_count;
    uint32_t edge_capacity;
    core_queue *queues; /* in the order of their first jobs */
    uint32_t workers;   /* on it now, helpers aside */
    uint64_t used_ms;   /* worker time so far, which breaks ties between equal shares */
    uint64_t stuck_pass;
} core_run;

struct core_host {
    core_host *next;
    char *name;
    uint32_t workers;
    uint32_t busy; /* workers with a job; helpers do not count */
    bool exclusive;
    uint64_t reserved_pass; /* the last pass in which it was kept from new work, for an exclusive job */
};

typedef struct {
    uint64_t session;
    core_offer offer; /* owns its strings, but for the host's */
    core_host *host;
    bool joined;
    bool draining;
    int64_t seen_ms;
    core_attempt *first; /* running */
    core_attempt *last;
    uint32_t held;
    uint64_t loaded; /* the affinity of its latest job */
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
    core_attempt *next_held;
    core_attempt *sibling; /* the next of its job's attempts, or of its leader's helpers */
    core_attempt *leader;
    core_attempt *helpers;
    uint32_t helper_count;
    bool started;
    bool adopted; /* from before a restart, and not yet sent in this epoch */
    int64_t started_ms;
    int64_t sent_ms;
};

struct core_state {
    core_config config;
    id_map runs;
    id_map workers;
    core_host *hosts;
    uint64_t last_attempt;
    uint64_t pass;
    int64_t now_ms;
    int64_t charged_ms;         /* runs have been charged for their workers up to here */
    core_worker **free_workers; /* scratch for a pass, with room for every worker */
    size_t free_count;
    core_effects *effects; /* of the step in progress */
    bool out_of_memory;
};

static inline bool job_has_ended(const core_job *job) {
    return job->record.state >= CORE_JOB_SUCCEEDED;
}

static inline core_job *attempt_job(const core_attempt *attempt) {
    return &attempt->run->jobs[attempt->job];
}

/* core.c. Running out of memory marks the core, and the step fails at its end. */
void core_emit(core_state *core, core_effect effect);
void *core_allocate(core_state *core, size_t count, size_t size);
char *core_copy_text(core_state *core, const char *text);
void core_wake_at(core_state *core, int64_t deadline_ms);

/* runs.c */
void run_add(core_state *core, uint64_t id, uint32_t job_count);
void run_add_job(core_state *core, core_run *run, const core_job_spec *spec);
void run_cancel(core_state *core, core_run *run);
void run_retry(core_state *core, core_run *run);
void run_count(const core_run *run, core_counts *counts);
void run_free(core_run *run);
void job_dequeue(core_run *run, uint32_t index);
void job_requeue(core_run *run, uint32_t index);
void job_avoid_worker(core_state *core, core_run *run, uint32_t index, uint64_t session);
void job_changed(core_state *core, const core_run *run, uint32_t index);
void job_end(core_state *core, core_run *run, uint32_t index, core_job_state state);

/* attempts.c */
void attempt_begin(core_state *core, core_worker *worker, core_run *run, uint32_t job, core_attempt *leader);
void attempt_adopt(core_state *core, core_worker *worker, core_run *run, uint32_t job, uint64_t id);
void attempt_resend(core_state *core, core_attempt *attempt);
void attempt_revoke(core_state *core, core_attempt *attempt);
void attempt_settle(core_state *core, core_attempt *attempt, core_ending ending, uint64_t elapsed_us);
core_attempt *attempt_find(const core_worker *worker, uint64_t id);

/* workers.c */
core_worker *worker_add(core_state *core, uint64_t session, const core_offer *offer);
void worker_join(core_state *core, uint64_t session, const core_offer *offer);
void worker_heartbeat(core_state *core, core_worker *worker, const core_event *event);
void worker_judge(core_state *core, const core_attempt *attempt, core_ending ending);
void worker_remove(core_state *core, core_worker *worker, core_ending ending);
void worker_free(core_state *core, core_worker *worker);

typedef enum {
    LACKS_NAME,
    LACKS_CPU_MODEL,
    LACKS_NUMERICS,
    LACKS_COMMANDS,
    LACKS_THREADS,
    LACKS_MEMORY,
    LACKS_NOTHING
} core_lack;

/* The first thing, in that order, that keeps the worker from ever taking such a job. */
core_lack worker_lacks(const core_worker *worker, const core_needs *needs);

static inline bool worker_takes_work(const core_worker *worker) {
    return worker->joined && !worker->draining;
}

static inline bool worker_is_set_aside(const core_state *core, const core_worker *worker) {
    return core->now_ms < worker->aside_until_ms;
}

/* placement.c */
void placement_fill_free_workers(core_state *core);
bool placement_allows(const core_state *core, const core_worker *worker, const core_queue *queue);
bool placement_host_is_open(const core_state *core, const core_host *host, const core_queue *queue);
bool run_comes_first(const core_run *run, uint32_t workers, const core_run *other);

/* lookahead.c */
void lookahead_extend_leases(core_state *core);

/* spare.c */
void spare_use_free_workers(core_state *core);

#endif
