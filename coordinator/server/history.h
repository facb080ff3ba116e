/* The figures of every run that has ended, kept by its name for good. */
#ifndef DROVER_COORDINATOR_SERVER_HISTORY_H
#define DROVER_COORDINATOR_SERVER_HISTORY_H

#include "coordinator/server/service.h"
#include "proto/schemas/history.pb-c.h"

/* The record of the summaries among these outputs; NULL if they cannot be read. Any thread may call it. */
Drover__HistoryRun *history_read_outputs(const blob_store *blobs, Drover__File *const *files, size_t count,
                                         arena *memory);
/* `record` may be NULL. */
void history_keep(service *self, const store_run *run, Drover__HistoryRun *record);
/* Records the runs that ended under a version that kept no history. */
void history_catch_up(service *self);

/* The latest runs, as many as a page of a few megabytes holds. NULL if the batch is spoilt. */
Drover__HistoryReply *history_read(service *self, const Drover__HistoryRequest *request, arena *memory);
/* The page of plots for the latest runs of this name; of the last run's name if that is NULL. Call it between
 * batches. */
drover_status history_serve_page(service *self, const char *name, buffer *out, drover_error *err);

#endif
