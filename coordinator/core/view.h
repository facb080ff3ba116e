/* Questions about a core, which change nothing. */
#ifndef DROVER_COORDINATOR_CORE_VIEW_H
#define DROVER_COORDINATOR_CORE_VIEW_H

#include "coordinator/core/core.h"

#define CORE_MAX_WAITS 16
#define CORE_REASON_BYTES 192

typedef struct {
    uint64_t id; /* 0 for none */
    uint64_t run;
    uint32_t job;
    uint64_t session;
    uint64_t leader, captain;
    uint32_t place, team_size;
    int64_t started_ms;
    uint32_t helper_count;
    uint32_t slot;
    uint32_t threads;
    uint64_t seal;
} core_attempt_view;

typedef struct {
    bool joined; /* false while it is known only from an adopted lease */
    bool draining;
    bool set_aside;
    int64_t seen_ms;
    uint64_t succeeded;
    uint64_t failed;
    uint32_t slots;
    uint32_t jobs;    /* that it is running */
    uint32_t helping; /* its other slots in use */
} core_worker_view;

typedef struct {
    core_job_record record; /* a lease ahead shows as queued; `attempts` includes the one running */
    core_attempt_view running;
} core_job_view;

typedef struct {
    char reason[CORE_REASON_BYTES];
    uint32_t jobs;
    uint32_t example;
    bool unplaceable;
} core_wait;

bool core_has_run(const core_state *core, uint64_t run);

/* Each of these returns false if the core does not know its subject. */
bool core_view_counts(const core_state *core, uint64_t run, core_counts *counts);
bool core_view_job(const core_state *core, uint64_t run, uint32_t job, core_job_view *view);
bool core_view_worker(const core_state *core, uint64_t session, core_worker_view *view);
/* What the slot is running; false if it is idle. */
bool core_view_slot(const core_state *core, uint64_t session, uint32_t slot, core_attempt_view *view);
bool core_view_attempt(const core_state *core, uint64_t session, uint64_t attempt, core_attempt_view *view);

/* Why the run's jobs are waiting, the unplaceable first. Returns the number of reasons. */
size_t core_view_waits(const core_state *core, uint64_t run, core_wait waits[CORE_MAX_WAITS]);

/* All who work on a job with this attempt: the leader first, and its helpers, and the members of each.
 * Returns their number; 0 if it is not live. */
size_t core_view_team(const core_state *core, uint64_t session, uint64_t attempt,
                      core_attempt_view team[CORE_MAX_HELPERS + 1]);

#endif
