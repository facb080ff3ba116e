/* A stage made ready to train: the model, its adapters and the rows. A leader and its helpers each build
 * the same one from the job. It owns the weights that train and the trainer; the rest is the job's. */
#ifndef DROVER_WORKER_JOBS_STAGE_SETUP_H
#define DROVER_WORKER_JOBS_STAGE_SETUP_H

#include "worker/jobs/job.h"
#include "worker/jobs/stage/batches.h"
#include "worker/jobs/stage/full.h"

typedef struct {
    drover_example *items;
    size_t count;
    const float
        *targets; /* [count, labels] for several labels a row, a score, or a pair's reference; else NULL. */
} stage_rows;

typedef struct {
    job_context *job;
    const Drover__StageJob *spec;
    drover_model *model;
    drover_adapter *frozen; /* The earlier stages that this one does not train, as one; or NULL. */
    drover_adapter *own;    /* NULL in a full stage, as `frozen` is. */
    stage_full full;
    const Drover__Result *parent; /* The stage before, or NULL. */
    drover_trainer *trainer;
    size_t parameter_bytes;
    stage_rows rows, eval_rows;
    stage_batches batches;
} stage_setup;

/* Free it after a failure too. */
drover_status stage_setup_open(stage_setup *stage, job_context *job, drover_error *err);
void stage_setup_free(stage_setup *stage);

/* What a team does to the model. Sums and weights are `parameter_bytes` long. See <drover/train.h>. */

/* Computes one micro-batch of the selected update into the pending sum. */
drover_status stage_setup_add(stage_setup *stage, size_t micro_batch, drover_error *err);
drover_status stage_setup_add_sum(stage_setup *stage, const float *values, double loss_sum, size_t span,
                                  drover_error *err);
drover_status stage_setup_pending(stage_setup *stage, const float **values, double *loss_sum,
                                  drover_error *err);
void stage_setup_discard(stage_setup *stage);
/* A piece of whole floats. */
drover_status stage_setup_get_weights(stage_setup *stage, size_t offset, void *data, size_t size,
                                      drover_error *err);
drover_status stage_setup_set_weights(stage_setup *stage, size_t offset, const void *data, size_t size,
                                      drover_error *err);

/* Adds the stage's folders to the job's result. */
drover_status stage_setup_save(const stage_setup *stage, drover_error *err);

#endif
