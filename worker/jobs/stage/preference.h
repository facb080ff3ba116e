/* `task: dpo` in the runner: the pairs, with the reference's scores that the job's parents computed, and the
 * rewards. */
#ifndef DROVER_WORKER_JOBS_STAGE_PREFERENCE_H
#define DROVER_WORKER_JOBS_STAGE_PREFERENCE_H

#include "worker/jobs/stage/setup.h"

/* Joins each two rows into the engine's pair, whose targets are the reference's scores. */
drover_status stage_preference_pair_up(stage_setup *stage, stage_rows *rows, drover_error *err);

/* Adds the loss of these held-out pairs to `*loss`, and their rewards to `sums`. */
drover_status stage_preference_evaluate(const stage_setup *stage, const drover_example *pairs, size_t count,
                                        double *loss, drover_rewards *sums, drover_error *err);

/* Appends them to a metric line, under keys that start with `prefix`. */
void stage_preference_append(buffer *line, const char *prefix, const drover_rewards *rewards);

#endif
