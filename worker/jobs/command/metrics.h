/* Finds the metrics line of a command's standard output, in bounded memory: the last line that is a JSON
 * object. A carriage return ends a line too, and what a progress bar left before the object is passed over.
 * Start from {0}. */
#ifndef DROVER_WORKER_JOBS_COMMAND_METRICS_H
#define DROVER_WORKER_JOBS_COMMAND_METRICS_H

#include "common/json.h"

#define COMMAND_METRICS_BYTES ((size_t)1 << 20)
#define COMMAND_METRICS_DEPTH 32

typedef struct {
    json_t *object;      /* or NULL */
    const char *problem; /* why a later line that began like an object was not taken, or NULL */
    buffer line;         /* unfinished */
    bool too_long, after_return;
} command_metrics;

void command_metrics_add(command_metrics *metrics, const char *data, size_t size);
/* Takes a last line that has no line feed. */
drover_status command_metrics_finish(command_metrics *metrics, drover_error *err);
/* Leaves {0}. */
void command_metrics_free(command_metrics *metrics);

#endif
