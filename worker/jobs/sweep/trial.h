/* The process that runs one setting of a sweep, as its parent sees it.
 *
 * A trial does nothing until it is asked, and is stopped between requests, so that not even a spinning
 * thread disturbs the trial whose turn it is. It dies with its parent. */
#ifndef DROVER_WORKER_JOBS_SWEEP_TRIAL_H
#define DROVER_WORKER_JOBS_SWEEP_TRIAL_H

#include <sys/types.h>

#include "worker/jobs/sweep/workload.h"

/* Start from {0}. */
typedef struct {
    pid_t pid;
    int socket;
} sweep_process;

typedef enum {
    SWEEP_OPEN,  /* Answers with what will run: kernels and types. */
    SWEEP_ROUND, /* Answers with seconds, units, peak memory, losses and logged windows. */
    SWEEP_PROBE  /* Answers with the quality. An fp32 trial must be asked before those compared with it. */
} sweep_request;

/* NULL for an unknown name. */
const sweep_workload *sweep_find_workload(const char *name);

/* The caller must have no other thread. `probe_path` is where the trials keep fp32's outputs. */
drover_status sweep_process_start(sweep_process *process, job_context *job,
                                  const Drover__SweepSetting *setting, const char *probe_path,
                                  drover_error *err);
/* Waits for the answer, which is the caller's, or until the job is stopping. */
drover_status sweep_process_ask(sweep_process *process, job_context *job, sweep_request request,
                                json_t **answer, drover_error *err);
/* Harmless on one that has ended or never started. */
void sweep_process_end(sweep_process *process);

/* The child's side: answers requests on `socket` until it closes. */
void sweep_trial_serve(job_context *job, const Drover__SweepSetting *setting, const char *probe_path,
                       int socket);

#endif
