/* A cluster under virtual time: the real service, core, store, codec and worker agent, joined by a network
 * that loses, repeats, delays and cuts off. Only the shells, the plans and the work itself are make-believe.
 *
 * A seed decides everything. It draws its own mix of faults, which last until `calm_ms`; then the client
 * retries whatever did not succeed, and every job must end as its fate says. */
#ifndef DROVER_TESTS_SIMULATOR_WORLD_H
#define DROVER_TESTS_SIMULATOR_WORLD_H

#include <sqlite3.h>

#include "common/random.h"
#include "coordinator/core/id_map.h"
#include "coordinator/server/service.h"
#include "worker/agent/agent.h"

#define SIM_EPOCH_MS 1700000000000 /* the Unix time at which a seed begins */

enum {
    SIM_MAX_WORKERS = 4,
    SIM_CLIENT = SIM_MAX_WORKERS, /* nodes are the workers, then these two */
    SIM_COORDINATOR,
    SIM_MAX_RUNS = 3,
    SIM_MAX_JOBS = 16,
    SIM_MAX_SLOTS = 3,
    SIM_MAX_RUN_IDS = SIM_MAX_RUNS + 1,
    SIM_LEASE_MS = 10000,
    SIM_LONGEST_DELAY_MS = 12000,
};

/* How often each thing happened, to show that the seeds reach it. */
/* clang-format off */
#define SIM_TALLIES(X) \
    X(messages) X(lost_messages) X(repeated_messages) X(partitions) \
    X(crashes_before_commit) X(crashes_after_commit) X(workers_killed) X(workers_frozen) \
    X(workers_stopped) X(executor_crashes) X(cancellations) X(jobs_succeeded) \
    X(jobs_cached) X(jobs_skipped) X(attempts_lost) X(attempts_revoked) \
    X(attempts_across_restart) X(results_refused) X(resumptions) X(duplicates) \
    X(helpers) X(timing_jobs) X(shared_workers) X(gpu_jobs) \
    X(displacements) X(drains) X(restorations) X(outcomes_across_restoration) \
    X(runs_submitted_again) X(executors_frozen) X(checkpoints_lost) X(commands_rescued) \
    X(teams) X(helping_teams) X(teams_succeeded) X(teams_displaced) \
    X(members_failed)
/* clang-format on */

typedef struct {
#define SIM_DECLARE(name) uint64_t name;
    SIM_TALLIES(SIM_DECLARE)
#undef SIM_DECLARE
} sim_tallies;

typedef struct {
    uint32_t parents[2];
    size_t parent_count;
    uint32_t steps; /* it checkpoints after each but the last */
    uint32_t step_ms;
    uint32_t threads;
    uint32_t memory_bytes;
    uint32_t gpus;
    uint32_t max_helpers;
    uint32_t team_size;
    bool command;
    bool exclusive;
    bool may_duplicate;
    bool rejected;       /* bad input */
    bool crashes;        /* every time */
    core_job_state fate; /* how it must end */
    uint64_t value;      /* its right result */
} sim_job;

typedef struct {
    sim_job jobs[SIM_MAX_JOBS];
    size_t count;
} sim_graph;

typedef struct {
    uint32_t graph; /* runs that share one share results and checkpoints */
    int64_t submit_ms;
    char *owner;
    int32_t priority;
    uint64_t id; /* once the client has heard it */
    bool retried;
    bool ended;
} sim_run;

/* A slot's executor. */
typedef struct {
    const Drover__Assignment *running;
    uint32_t step;
    int64_t started_ms;
    uint64_t wake; /* that of its latest timer; the others are void */
    bool suspended, aborted, frozen;
} sim_slot;

typedef struct {
    Drover__WorkerInfo info;
    agent *agent; /* NULL while it is dead */
    uint64_t session;
    int64_t tick_ms;
    int64_t frozen_until_ms;
    bool broken;         /* fails every job while the faults last */
    bool fails_commands; /* at once, while the faults last */
    bool stopped;
    sim_slot slots[SIM_MAX_SLOTS];
    uint64_t wakes;
} sim_worker;

typedef enum {
    SIM_MESSAGE,
    SIM_TIMER,
    SIM_EXECUTOR,
    SIM_TASK,
    SIM_START,
    SIM_FAULT,
} sim_event_kind;

typedef struct {
    int64_t at_ms;
    uint64_t order;
    sim_event_kind kind;
    int node;
    int from;
    uint64_t number; /* the executor's `wake`, or the coordinator's life that a task belongs to */
    void *data;      /* a message's bytes, which the event owns, or a task */
    size_t size;
} sim_event;

typedef struct {
    random_stream random;
    int64_t now_ms;
    int64_t calm_ms;
    buffer events; /* a heap of sim_event */
    uint64_t next_order;
    char failure[512]; /* the first broken invariant */
    uint64_t trace;    /* a hash of all that was sent */
    sim_tallies *tallies;

    /* The mix of faults. */
    double loss;
    double repetition;
    double lateness;
    double crash_rate;          /* of a batch */
    double executor_crash_rate; /* of a step */
    int64_t cut_until_ms[SIM_COORDINATOR];

    sim_graph graphs[SIM_MAX_RUNS];
    sim_run runs[SIM_MAX_RUNS];
    size_t run_count;
    sim_worker workers[SIM_MAX_WORKERS];
    int worker_count;
    bool done;

    state_store *store;
    service *service; /* NULL while it is down */
    uint64_t life;
    int64_t service_due_ms;
    int64_t sends_left; /* before a crash cuts them short */
    sqlite3 *backup;    /* or NULL */
    uint32_t restorations;

    /* What the coordinator has said, and may never go back on unless its state is put back. */
    arena memory;
    id_map attempts;                                    /* to sim_promise */
    uint64_t promised_token[SIM_MAX_RUN_IDS];           /* by run id */
    uint64_t saved_step[SIM_MAX_RUN_IDS][SIM_MAX_JOBS]; /* by run id and job */
    uint32_t reported_successes[SIM_MAX_RUN_IDS];
    bool unreadable[SIM_MAX_RUNS *
                    SIM_MAX_JOBS]; /* by job number: a checkpoint of it was, and it began again */
    bool audit_due;
} sim_world;

typedef struct {
    uint64_t run;
    uint32_t job; /* its number */
    uint64_t session;
    uint32_t restorations; /* before it was assigned */
    bool helper;
    uint64_t captain; /* of a member */
    uint64_t members[SIM_MAX_WORKERS];
    size_t member_count;
    bool released;
    bool outlived_a_crash;
    bool delivered_result; /* its worker finished it */
} sim_promise;

/* Returns whether every invariant held; `failure` says which did not. */
bool sim_run_seed(uint64_t seed, sim_tallies *tallies, uint64_t *trace, char failure[512]);

/* world.c */
void sim_fail(sim_world *world, const char *format, ...) PRINTF_LIKE(2, 3);
bool sim_chance(sim_world *world, double probability);
uint32_t sim_between(sim_world *world, uint32_t least, uint32_t most);
bool sim_is_stormy(const sim_world *world);
void sim_schedule(sim_world *world, int64_t delay_ms, sim_event event);
void sim_transmit(sim_world *world, int from, int to, const void *data, size_t size);
void sim_send(sim_world *world, int from, const Drover__Envelope *envelope);

/* work.c. A job's number is its graph * SIM_MAX_JOBS + its index. */
void sim_make_graph(sim_world *world, uint32_t number);
const sim_job *sim_job_of(const sim_world *world, const Drover__Job *job);
uint64_t sim_combine(uint64_t value, uint64_t parent);

/* A result's notes are its value and the attempt that made it. 0 if it has none. */
uint64_t sim_note(const Drover__Result *result, size_t index);
drover_status sim_plan(const sim_world *world, const Drover__Submission *submission, job_plan *plan);

/* The nodes, a file each. */
void sim_coordinator_handle(sim_world *world, const sim_event *event);
void sim_coordinator_crash(sim_world *world);
void sim_coordinator_back_up(sim_world *world);
void sim_coordinator_restore(sim_world *world);
void sim_worker_handle(sim_world *world, const sim_event *event);
void sim_worker_kill(sim_world *world, int node);
void sim_worker_stop(sim_world *world, int node);
void sim_client_handle(sim_world *world, const sim_event *event);
void sim_client_cancel(sim_world *world);
void sim_client_drain(sim_world *world, int node);

/* invariants.c */
void sim_check_message(sim_world *world, const Drover__Envelope *sent);
void sim_forget_promises(sim_world *world);
void sim_check_durable_state(sim_world *world);
void sim_check_outputs(sim_world *world, const aggregate_input *input);
void sim_check_ending(sim_world *world);

#endif
