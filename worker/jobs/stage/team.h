/* One update's micro-batches, shared between a leader and whatever helpers it has at the time.
 *
 * The leader sends its helpers a plan, in which each member has a run of the micro-batches. The weights go
 * down a tree of the members and the sums come up it, as tree.h tells. If a helper falls silent, the leader
 * keeps what it has summed and plans the rest again without that one. The sum has the same bytes whoever
 * computes its parts, so a lost helper costs only time. A stage without helpers takes the same path. A team
 * borrows its stage. */
#ifndef DROVER_WORKER_JOBS_STAGE_TEAM_H
#define DROVER_WORKER_JOBS_STAGE_TEAM_H

#include "worker/jobs/stage/setup.h"

typedef struct stage_team stage_team;

typedef struct {
    size_t helped;            /* Micro-batches whose gradient came from a helper. */
    uint64_t exchanged_bytes; /* What the leader sent, to each helper counted, and what it received. */
} stage_team_report;

/* Its memory is the job's. */
drover_status stage_team_create(stage_setup *stage, stage_team **team, drover_error *err);

/* Gives the trainer every gradient of the selected update. DROVER_ERROR_INTERRUPTED if the job is stopping.
 * After any failure the trainer can be saved, but not trained further. */
drover_status stage_team_accumulate(stage_team *t, stage_team_report *report, drover_error *err);

/* A helper's whole part: serves the leader until the job is stopping. */
drover_status stage_team_help(stage_setup *stage, drover_error *err);

#endif
