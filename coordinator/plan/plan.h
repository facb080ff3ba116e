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

/* The jobs point into the submission, the workers and the results, which must outlive them. */
typedef struct {
    Drover__Job **jobs;
    size_t count;
    const Drover__Checkpoint *
        *starts; /* For each job, NULL or a checkpoint that saves it work. May be NULL. */
    arena memory;
} job_plan;

typedef struct {
    const Drover__Submission *submission;
    const Drover__WorkerInfo *const *workers;
    size_t worker_count;
    const Drover__Result *const *results; /* Of all the jobs that were planned so far. */
    size_t result_count;
} plan_input;

/* `workers` are those connected now, for jobs that are placed on each. On failure `*plan` is {0}. */
drover_status plan_make(const Drover__Submission *submission, const Drover__WorkerInfo *const *workers,
                        size_t worker_count, job_plan *plan, drover_error *err);
/* For a plan whose last job is `provisional`: the same jobs, and after them the next round's. */
drover_status plan_continue(const plan_input *input, job_plan *plan, drover_error *err);
void plan_free(job_plan *plan);

#endif
