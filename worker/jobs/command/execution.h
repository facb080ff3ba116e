/* Runs a command once, to its end, its time limit or the job's being stopped. */
#ifndef DROVER_WORKER_JOBS_COMMAND_EXECUTION_H
#define DROVER_WORKER_JOBS_COMMAND_EXECUTION_H

#include "worker/jobs/command/metrics.h"
#include "worker/jobs/command/output.h"
#include "worker/jobs/command/process.h"
#include "worker/jobs/job.h"

typedef struct {
    char **argv, **environment; /* each up to NULL */
    const char *folder;
    command_output output;

    /* Of the last execution. */
    command_metrics metrics;
    command_usage usage;
    int exit_status; /* 128 and its number if a signal ended it */
} command_execution;

/* DROVER_ERROR_FAILED is the program's own failure, which leaves the last three fields set. */
drover_status command_execute(job_context *job, command_execution *execution, drover_error *err);

#endif
