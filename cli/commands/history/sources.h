/* Where `drover history` finds its runs. Each appends a Drover__HistoryRun * for the latest `most`, oldest
 * first, and makes them in `memory`. */
#ifndef DROVER_CLI_COMMANDS_HISTORY_SOURCES_H
#define DROVER_CLI_COMMANDS_HISTORY_SOURCES_H

#include "client/session.h"
#include "proto/schemas/history.pb-c.h"

/* Each folder is a run's output folder, or holds some. With a `name`, other experiments' runs are left out.
 * Runs are put in the order of submission if `by_time` and each has a time of its own. */
drover_status history_from_folders(const char *const *folders, size_t count, const char *name, bool by_time,
                                   uint32_t most, arena *memory, buffer *runs, drover_error *err);

drover_status history_from_coordinator(session *s, const char *name, uint32_t most, arena *memory,
                                       buffer *runs, drover_error *err);

#endif
