/* Where a measurement was made. */
#ifndef DROVER_WORKER_JOBS_MACHINE_RECORD_H
#define DROVER_WORKER_JOBS_MACHINE_RECORD_H

#include "common/json.h"
#include "worker/jobs/job.h"

/* A new object with "worker", "cpu" and "machine", as a sweep's row has them. NULL if memory runs out. */
json_t *machine_record(const job_context *job);

#endif
