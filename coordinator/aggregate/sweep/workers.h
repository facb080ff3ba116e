/* What a sweep across a cluster says of its workers. */
#ifndef DROVER_COORDINATOR_AGGREGATE_SWEEP_WORKERS_H
#define DROVER_COORDINATOR_AGGREGATE_SWEEP_WORKERS_H

#include "coordinator/aggregate/aggregator.h"

/* The worker, or else the CPU model, for which the job was given up; NULL if it was not. */
const char *sweep_absent_worker(const aggregate_job *job);

/* For each worker that is slower than those with its CPU model and count of cores, slowest first: "worker",
 * "cpu", "time_ratio", "ci95", "settings" and "like_workers". NULL if memory runs out. */
json_t *sweep_slow_workers(const json_t *rows);

/* Sets the summary's "absent_workers" and "slow_workers", and names them in its findings. */
drover_status sweep_review_workers(aggregator *a, const json_t *rows, drover_error *err);

#endif
