/* A run's progress on standard error: redrawn in place on a terminal, and as plain lines otherwise. */
#ifndef DROVER_CLI_OUTPUT_PROGRESS_H
#define DROVER_CLI_OUTPUT_PROGRESS_H

#include "client/session.h"

/* Finished jobs and running tallies are shown only for runs of up to this many jobs. */
#define PROGRESS_MAX_JOBS 10000

/* Appends the run as it stands, a line each for its counts, running jobs, tallies and reasons to wait. The
 * text is not escaped. */
void progress_describe(const Drover__RunStatus *run, buffer *out);
/* Appends "3 of 9 jobs done, 2 cached". */
void progress_describe_counts(const Drover__JobCounts *counts, buffer *out);

/* Shows the run until it ends. `*ended` is its last status, in `memory`. */
drover_status progress_follow(session *s, uint64_t run, arena *memory, Drover__RunStatus **ended,
                              drover_error *err);

#endif
