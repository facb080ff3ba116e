/* Where a stage's rows came from. */
#ifndef DROVER_COORDINATOR_AGGREGATE_STAGE_MIX_H
#define DROVER_COORDINATOR_AGGREGATE_STAGE_MIX_H

#include "coordinator/aggregate/aggregator.h"

/* The members "parts", "held_out" and "replayed" of the stage's entry. NULL if memory runs out. */
json_t *stage_parts_json(const Drover__StageSpec *spec);

#endif
