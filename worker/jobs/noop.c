#include "worker/jobs/job.h"

drover_status job_run_noop(job_context *job, drover_error *err) {
    (void)job;
    (void)err;
    return DROVER_OK;
}
