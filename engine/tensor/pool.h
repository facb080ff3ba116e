/* The threads of a context. One caller at a time runs a batch of tasks, and works on them too.
 *
 * Each thread is dealt a run of consecutive tasks, in the threads' order, and claims them one by one on a
 * cache line of its own. Then it claims what its neighbours have left, so a thread that the system has set
 * aside holds nobody up unless it is in the middle of one. A waiting thread spins for some microseconds, then
 * yields its CPU to whatever else wants it, and sleeps only after a millisecond or so: longer than the gap
 * between two ops.
 */
#ifndef DROVER_ENGINE_TENSOR_POOL_H
#define DROVER_ENGINE_TENSOR_POOL_H

#include <drover/error.h>

#include "engine/tensor/placement.h"

typedef struct pool pool;

/* No two tasks that run at once have the same `thread`, which is below the pool's size. */
typedef void pool_task_fn(void *user, size_t task, size_t thread);

/* `threads` counts the caller. The others take no signals. */
drover_status pool_create(unsigned threads, pool **out, drover_error *err);
void pool_free(pool *p);

const placement *pool_placement(const pool *p);

/* Returns when every task has. A task may not call it. */
void pool_run(pool *p, size_t tasks, pool_task_fn *run, void *user);

#endif
