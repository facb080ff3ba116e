/* The reference of a DPO stage: the model as the stage finds it, which scores each pair once, before
 * training. Its jobs know nothing of the optimiser, beta or the new adapter, so a grid's variants share them.
 */
#ifndef DROVER_COORDINATOR_PLAN_STAGE_PREFERENCE_H
#define DROVER_COORDINATOR_PLAN_STAGE_PREFERENCE_H

#include "coordinator/plan/planner.h"

/* Adds those jobs, and appends them to the parents of `job`, which trains stage `index`. */
drover_status plan_preference(planner *p, uint32_t index, Drover__Job *job, drover_error *err);

#endif
