#include "worker/jobs/gpus.h"

#include "worker/executor/context.h"

const char *job_gpus(const job_context *job) {
    const char *granted = job->host->setup->gpus;
    /* A job that has its worker to itself can take no other's GPU. */
    return granted[0] || (job_worker(job)->n_gpus && job_worker(job)->slots > 1) ? granted : NULL;
}
