/* The output folder as it is being gathered. Private to the frame; aggregators use aggregator.h. */
#ifndef DROVER_COORDINATOR_AGGREGATE_BUILDER_H
#define DROVER_COORDINATOR_AGGREGATE_BUILDER_H

#include "coordinator/aggregate/aggregator.h"

struct aggregate_builder {
    aggregate_output *output;
    buffer files; /* Drover__File * */
};

/* Adds the value as an indented file, and releases it. NULL means that memory ran out. */
drover_status aggregator_add_json(aggregator *a, const char *name, json_t *value, drover_error *err);

/* What timeline.json holds: every job, with each attempt's worker, times and outcome. */
json_t *aggregate_timeline(const aggregate_input *input);

#endif
