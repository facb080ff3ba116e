#include "worker/jobs/gpus.h"

#include "worker/executor/context.h"

const char *job_gpus(const job_context *job) {
    return job_worker(job)->n_gpus ? job->host->setup->gpus : NULL;
}
