#include "worker/jobs/runners.h"

#include "worker/jobs/stage/practice.h"

job_runner *runners_find(const Drover__Job *job) {
    switch (job->kind_case) {
    case DROVER__JOB__KIND_NOOP: return job_run_noop;
    case DROVER__JOB__KIND_COMMAND: return job_run_command;
    case DROVER__JOB__KIND_STAGE: return job_run_stage;
    case DROVER__JOB__KIND_EVALUATION:
    case DROVER__JOB__KIND_VALIDATION:
    case DROVER__JOB__KIND_REQUESTS: return job_run_evaluation;
    case DROVER__JOB__KIND_KEEP: return job_run_keep;
    case DROVER__JOB__KIND_SWEEP: return job_run_sweep;
    default: return NULL;
    }
}
