#ifndef DROVER_WORKER_JOBS_STAGE_PRACTICE_H
#define DROVER_WORKER_JOBS_STAGE_PRACTICE_H

#include "worker/jobs/job.h"

/* The runner of a KeepJob. Keeping no reply fails it. */
drover_status job_run_keep(job_context *job, drover_error *err);

/* For a stage with `sampling`, replaces `*spec` with a copy that has the kept rows and their steps. */
drover_status stage_practice_settle(job_context *job, const Drover__StageJob **spec, drover_error *err);

#endif
