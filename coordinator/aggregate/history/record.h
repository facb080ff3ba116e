/* A run's summaries as the figures that history follows. */
#ifndef DROVER_COORDINATOR_AGGREGATE_HISTORY_RECORD_H
#define DROVER_COORDINATOR_AGGREGATE_HISTORY_RECORD_H

#include "common/arena.h"
#include "common/json.h"
#include "proto/schemas/history.pb-c.h"

/* Adds the figures of a summary to `run`, and sets its name, status and git fields. Call it for the top
 * summary and for each variant's. It takes any JSON, and copies what it keeps into `memory`. */
drover_status history_record_add(Drover__HistoryRun *run, const json_t *summary, arena *memory,
                                 drover_error *err);

#endif
