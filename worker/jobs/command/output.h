/* What a command prints on either stream, as it comes: all of it to a file, and as much as a person could
 * follow to the run's log. Start from {.path = ...}. */
#ifndef DROVER_WORKER_JOBS_COMMAND_OUTPUT_H
#define DROVER_WORKER_JOBS_COMMAND_OUTPUT_H

#include <stdint.h>
#include <stdio.h>

#include "common/buffer.h"

/* Beyond this the file gets only the end, so that a runaway program cannot fill the disks. */
#define COMMAND_OUTPUT_BYTES ((uint64_t)256 << 20)

typedef struct {
    const char *path; /* borrowed */
    FILE *file;
    uint64_t size; /* of all that was added */
    buffer tail;   /* the end of it */
    uint64_t logged_up_to, logged_bytes;
    int64_t logged_ms;
} command_output;

drover_status command_output_open(command_output *output, drover_error *err);
void command_output_add(command_output *output, const char *data, size_t size);
/* Logs what is new, if that is due or `now`. */
void command_output_log(command_output *output, bool now);
/* Appends the last line that has any text, if it came after the first `since` bytes. */
void command_output_last_line(const command_output *output, uint64_t since, buffer *out);
/* Completes the file, and frees the rest. Harmless if it is not open. */
drover_status command_output_close(command_output *output, drover_error *err);

#endif
