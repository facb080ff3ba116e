/* A submission as a graph of jobs. Planning reads no blob and no clock.
 *
 * Every job comes after its parents. Jobs that would give the same result, as in the variants of a grid,
 * become one job with a role for each use. */
#ifndef DROVER_COORDINATOR_PLAN_PLAN_H
#define DROVER_COORDINATOR_PLAN_PLAN_H

#include "proto/codec.h"
#include "proto/schemas/experiment.pb-c.h"
#include "proto/schemas/job.pb-c.h"

#define PLAN_MAX_JOBS 1000000

/* The jobs point into the submission and the workers, which must outlive them. */
typedef struct {
    Drover__Job **jobs;
    size_t count;
    arena memory;
} job_plan;

/* `workers` are those connected now, for jobs that are placed on each. On failure `*plan` is {0}. */
drover_status plan_make(const Drover__Submission *submission, const Drover__WorkerInfo *const *workers,
                        size_t worker_count, job_plan *plan, drover_error *err);
void plan_free(job_plan *plan);

#endif
