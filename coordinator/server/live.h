/* What `--http` shows: snapshots of the service, and the loss curves of recent jobs.
 *
 * Curves are sampled from the workers' heartbeats and live only here, in a fixed space; metrics.jsonl is the
 * record. Start from {.source = ...}, and call only between batches. */
#ifndef DROVER_COORDINATOR_SERVER_LIVE_H
#define DROVER_COORDINATOR_SERVER_LIVE_H

#include "common/curve.h"
#include "coordinator/server/service.h"

#define LIVE_MAX_CURVES 64

typedef struct {
    uint64_t run; /* 0 while unused */
    uint32_t job;
    char name[128];
    int64_t sampled_ms;
    curve loss;
} live_curve;

typedef struct {
    service *source; /* borrowed */
    int64_t sampled_ms;
    live_curve curves[LIVE_MAX_CURVES];
} live_view;

/* Extends the curves, if a sample is due. */
void live_sample(live_view *view);

/* {"version", "commit", "unix_ms", "runs", "workers"}, without curves. NULL on failure. */
json_t *live_snapshot(live_view *view, drover_error *err);

/* The snapshot with its "curves"; and the snapshot in Prometheus's text format. */
drover_status live_write_json(live_view *view, buffer *out, drover_error *err);
drover_status live_write_metrics(live_view *view, buffer *out, drover_error *err);

#endif
