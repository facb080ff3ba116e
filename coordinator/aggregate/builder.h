/* The output folder as it is being gathered. Private to the frame; aggregators use aggregator.h. */
#ifndef DROVER_COORDINATOR_AGGREGATE_BUILDER_H
#define DROVER_COORDINATOR_AGGREGATE_BUILDER_H

#include "coordinator/aggregate/aggregator.h"

struct aggregate_builder {
    aggregate_output *output;
    buffer files; /* Drover__File * */
};

/* What timeline.json holds: every job, with each attempt's worker, times and outcome. */
json_t *aggregate_timeline(const aggregate_input *input);

#endif
