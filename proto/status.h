/* Runs, jobs and workers as commands, summaries and pages all show them. */
#ifndef DROVER_PROTO_STATUS_H
#define DROVER_PROTO_STATUS_H

#include "common/json.h"
#include "proto/schemas/wire.pb-c.h"

/* A run whose outputs are still being made is "running". */
const char *status_run_state(Drover__RunStatus__State state);
const char *status_job_state(Drover__JobStatus__State state);
const char *status_worker_state(Drover__WorkerStatus__State state);

static inline bool status_has_ended(const Drover__RunStatus *run) {
    return run->state != DROVER__RUN_STATUS__STATE__RUNNING &&
           run->state != DROVER__RUN_STATUS__STATE__FINISHING;
}

/* ---- Statuses as JSON. Each returns NULL if memory runs out. ---- */

json_t *status_counts_json(const Drover__JobCounts *counts);
/* With the jobs that the status lists. */
json_t *status_run_json(const Drover__RunStatus *run);
json_t *status_worker_json(const Drover__WorkerStatus *worker);

#endif
