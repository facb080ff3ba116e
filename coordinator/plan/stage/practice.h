#ifndef DROVER_COORDINATOR_PLAN_STAGE_PRACTICE_H
#define DROVER_COORDINATOR_PLAN_STAGE_PRACTICE_H

#include "coordinator/plan/planner.h"

/* For a stage with `sampling`: adds the shards of replies and the job that keeps some, and makes that the
 * next parent of the stage's `job`. */
drover_status plan_practice(planner *p, uint32_t index, Drover__Job *job, drover_error *err);

#endif
