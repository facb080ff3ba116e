/* Where a sweep's `placement` runs a job. */
#ifndef DROVER_COORDINATOR_PLAN_SWEEP_PLACES_H
#define DROVER_COORDINATOR_PLAN_SWEEP_PLACES_H

#include "coordinator/plan/planner.h"

typedef struct {
    Drover__Needs needs;   /* Those that were asked for, bound to the place. */
    const char *suffix;    /* For a job's name. */
    uint64_t memory_bytes; /* Of the largest worker there; 0 if none is connected. */
} sweep_place;

/* At least one. A worker that could never meet the needs is passed over. */
drover_status sweep_find_places(planner *p, const Drover__Needs *needs, sweep_place **places, uint32_t *count,
                                drover_error *err);

#endif
