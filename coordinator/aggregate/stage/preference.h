/* What `task: dpo` adds to a stage's entry in the summary. */
#ifndef DROVER_COORDINATOR_AGGREGATE_STAGE_PREFERENCE_H
#define DROVER_COORDINATOR_AGGREGATE_STAGE_PREFERENCE_H

#include "coordinator/aggregate/aggregator.h"

/* Sets "beta", and "train_metrics": the mean rewards of the last tenth of the updates so far. */
drover_status aggregate_preference(const aggregator *a, const Drover__Preference *preference,
                                   const aggregate_job *job, json_t **entry, drover_error *err);

#endif
