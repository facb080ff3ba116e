/* Asking another program, such as git or sbatch. No shell is involved. */
#ifndef DROVER_CLIENT_PROGRAM_H
#define DROVER_CLIENT_PROGRAM_H

#include "common/buffer.h"

/* Runs argv, up to NULL, with an empty standard input, and appends its standard output without the last line
 * feed. DROVER_ERROR_INPUT if it cannot be started; DROVER_ERROR_FAILED, with what it said, unless it exits
 * with 0. */
drover_status program_ask(const char *const *argv, buffer *answer, drover_error *err);

#endif
