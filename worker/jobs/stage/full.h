/* The weights of a stage that tunes the model itself. The executor's model is frozen and shared between jobs,
 * so such a stage opens one of its own. */
#ifndef DROVER_WORKER_JOBS_STAGE_FULL_H
#define DROVER_WORKER_JOBS_STAGE_FULL_H

#include <drover/full.h>

#include "worker/jobs/job.h"

/* Start from {0}. It owns all but `source`. */
typedef struct {
    const Drover__Model *source; /* The base, or an earlier full stage's folder. */
    drover_files files;          /* Those of the source, or of its merge with the adapters since. */
    bool merged;
    drover_model_info *start; /* What they hold. */
    drover_context *engine;
    drover_full_model *model;
} stage_full;

/* Finds the weights to start from: those after `parent`, which may be NULL, with any init_adapter. */
drover_status stage_full_find(stage_full *full, job_context *job, const Drover__Result *parent,
                              drover_error *err);
/* `head` is NULL for a language model. */
drover_status stage_full_open(stage_full *full, job_context *job, const drover_head_config *head,
                              drover_error *err);
/* Adds the transformers folder to the job's result. */
drover_status stage_full_save(const stage_full *full, job_context *job, drover_error *err);
void stage_full_free(stage_full *full);

#endif
