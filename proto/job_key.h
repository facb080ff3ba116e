/* The keys under which a job's result and its checkpoint are kept. */
#ifndef DROVER_PROTO_JOB_KEY_H
#define DROVER_PROTO_JOB_KEY_H

#include "common/hash.h"
#include "proto/schemas/job.pb-c.h"

typedef struct {
    hash256 checkpoint; /* The job's settings and inputs, and its parents' files. */
    hash256 result;     /* The same, and the numerics version. */
} job_keys;

/* `parents` has a result for each of job->parents. */
job_keys job_make_keys(const Drover__Job *job, const Drover__Result *const *parents);

#endif
