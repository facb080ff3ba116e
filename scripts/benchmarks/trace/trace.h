/* Times each of the engine's tasks alone, for replay.py. The linker sends the engine's calls of pool_run
 * here. Work is still cut for the context's threads, but the caller does all of it. */
#ifndef DROVER_BENCHMARKS_TRACE_H
#define DROVER_BENCHMARKS_TRACE_H

#include <drover/error.h>

/* Starts tracing, and forgets what came before. */
void trace_restart(void);

/* Writes doubles. For each batch: the seconds since the last, its number of tasks, and each one's seconds. A
 * batch of no tasks ends the file. */
drover_status trace_write(const char *path, drover_error *err);

#endif
