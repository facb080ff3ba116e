/* The output folder as it is being gathered. Private to the frame; aggregators use aggregator.h. */
#ifndef DROVER_COORDINATOR_AGGREGATE_BUILDER_H
#define DROVER_COORDINATOR_AGGREGATE_BUILDER_H

#include "coordinator/aggregate/aggregator.h"

struct aggregate_builder {
    aggregate_output *output;
    buffer files; /* Drover__File * */
};

/* timeline.json holds every job, with each attempt's worker, times and outcome. */
drover_status aggregate_add_timeline(aggregator *a, const aggregate_input *input, drover_error *err);

#endif
