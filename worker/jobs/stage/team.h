/* One update's micro-batches, shared between a leader and whatever helpers it has at the time.
 *
 * The leader sends the weights and a share of the micro-batches to each helper that is ready, computes its
 * own share, then computes whatever is late. A gradient has the same bytes whoever computes it, and they are
 * summed in order, so lost messages and lost helpers cost only time. A stage without helpers takes the same
 * path. A team borrows its stage. */
#ifndef DROVER_WORKER_JOBS_STAGE_TEAM_H
#define DROVER_WORKER_JOBS_STAGE_TEAM_H

#include "worker/jobs/stage/setup.h"

/* A message's micro_batch is one of these, or else it carries that micro-batch's stage_gradient. */
#define STAGE_MESSAGE_READY UINT32_MAX         /* From an idle helper. Empty. */
#define STAGE_MESSAGE_WEIGHTS (UINT32_MAX - 1) /* The trainable parameters before this step. */
#define STAGE_MESSAGE_SHARE (UINT32_MAX - 2)   /* A byte a micro-batch: 1 to compute it. Replaces the last. */

typedef struct {
    double loss_sum;
    double compute_s;
    float values[];
} stage_gradient;

typedef struct stage_team stage_team;

typedef struct {
    size_t helped;            /* Micro-batches whose gradient came from a helper. */
    uint64_t exchanged_bytes; /* Sent to helpers, each counted, and received from them. */
} stage_team_report;

drover_status stage_team_create(stage_setup *stage, stage_team **team, drover_error *err);
void stage_team_free(stage_team *team);

/* Gives the trainer every gradient of the selected update. DROVER_ERROR_INTERRUPTED if the job is stopping.
 * After any failure the trainer can be saved, but not trained further. */
drover_status stage_team_accumulate(stage_team *team, stage_team_report *report, drover_error *err);

/* A helper's whole part: serves the leader until the job is stopping. */
drover_status stage_team_help(stage_setup *stage, drover_error *err);

#endif
