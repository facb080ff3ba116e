/* Command jobs as rows, and their outputs as files under commands/. */
#ifndef DROVER_COORDINATOR_AGGREGATE_SWEEP_COMMANDS_H
#define DROVER_COORDINATOR_AGGREGATE_SWEEP_COMMANDS_H

#include "coordinator/aggregate/aggregator.h"

/* Appends a row for each combination and place whose job has succeeded or failed, in the config's order. */
drover_status sweep_add_commands(aggregator *a, json_t *rows, drover_error *err);

#endif
