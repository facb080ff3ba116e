/* Which runner does each kind of job. */
#ifndef DROVER_WORKER_JOBS_RUNNERS_H
#define DROVER_WORKER_JOBS_RUNNERS_H

#include "worker/jobs/job.h"

typedef drover_status job_runner(job_context *job, drover_error *err);

/* NULL for a kind that this version does not know. */
job_runner *runners_find(const Drover__Job *job);

#endif
