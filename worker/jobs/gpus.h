/* The GPUs that a job has to itself. */
#ifndef DROVER_WORKER_JOBS_GPUS_H
#define DROVER_WORKER_JOBS_GPUS_H

#include "worker/jobs/job.h"

/* The value for its CUDA_VISIBLE_DEVICES, which is empty if it asked for none. NULL on a worker without
 * --gpus, or for a job that asked for none on a worker of one slot, which leaves the variable alone. */
const char *job_gpus(const job_context *job);

#endif
