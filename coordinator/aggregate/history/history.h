/* An experiment's runs as series, one for each figure on each machine, with the runs at which they shifted.
 * docs/history.md gives the JSON. */
#ifndef DROVER_COORDINATOR_AGGREGATE_HISTORY_HISTORY_H
#define DROVER_COORDINATOR_AGGREGATE_HISTORY_HISTORY_H

#include "common/json.h"
#include "proto/schemas/history.pb-c.h"

#define HISTORY_MAX_RUNS 2000
#define HISTORY_THRESHOLD 0.02

typedef enum { HISTORY_BY_EITHER, HISTORY_BY_WORKER, HISTORY_BY_CPU } history_machines;

/* {0} has the defaults. */
typedef struct {
    history_machines by;
    bool has_threshold;
    double threshold;   /* A share. Without one it is HISTORY_THRESHOLD, and 0 for scores. */
    uint32_t recent;    /* If not 0, a shift before the last so many runs is no regression any more. */
    const char *filter; /* If not NULL, only series whose figure, subject or machine holds this text. */
} history_options;

/* `runs` are oldest first, and there is at least one. */
drover_status history_make(Drover__HistoryRun *const *runs, size_t count, const history_options *options,
                           json_t **history, drover_error *err);

/* A page of plots that needs no network. */
void history_write_page(const json_t *history, buffer *out);

#endif
