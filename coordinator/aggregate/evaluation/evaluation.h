/* For the aggregator of stages. */
#ifndef DROVER_COORDINATOR_AGGREGATE_EVALUATION_EVALUATION_H
#define DROVER_COORDINATOR_AGGREGATE_EVALUATION_EVALUATION_H

#include "coordinator/aggregate/aggregator.h"

#define evaluation_read_message aggregator_read_message
#define aggregate_evaluations(a, err) DROVER_OK

#endif
