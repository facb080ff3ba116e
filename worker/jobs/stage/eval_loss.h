/* The loss of a stage's eval_dataset during training, by which it stops early and keeps its best. */
#ifndef DROVER_WORKER_JOBS_STAGE_EVAL_LOSS_H
#define DROVER_WORKER_JOBS_STAGE_EVAL_LOSS_H

#include "worker/jobs/stage/preference.h"

/* The training loss's mean, without dropout, summed in the rows' order. DROVER_ERROR_INTERRUPTED if the job
 * is stopped on the way. */
drover_status stage_eval_loss(const stage_setup *stage, double *loss, drover_rewards *rewards,
                              drover_error *err);

#endif
