/* What is kept of a command's output, in bounded memory: its end, and its last line that is a JSON object.
 * Start from {0}. */
#ifndef DROVER_WORKER_JOBS_COMMAND_OUTPUT_H
#define DROVER_WORKER_JOBS_COMMAND_OUTPUT_H

#include "common/buffer.h"

#define COMMAND_TAIL_BYTES ((size_t)64 << 10)
#define COMMAND_LINE_BYTES ((size_t)1 << 20)

typedef struct {
    buffer tail;    /* of both streams, as they came */
    buffer metrics; /* empty if there are none */
    buffer line;    /* of standard output, unfinished */
    bool line_too_long;
    bool dropped_metrics; /* the last line that began like an object could not be read as one */
} command_output;

/* Only standard output holds metrics. */
void command_output_add(command_output *output, const char *data, size_t size, bool standard_output);
/* Takes a last line that has no line feed, and cuts the tail to COMMAND_TAIL_BYTES. */
drover_status command_output_finish(command_output *output, drover_error *err);
void command_output_free(command_output *output);

#endif
