/* Where a context's threads and weights lie, if the threads do not fit in one NUMA node.
 *
 * Each node gets a run of consecutive threads, in proportion to the CPUs that the process may use there, and
 * the same share of every weight matrix. The pool deals tasks out to the threads in order, and a product
 * numbers its tasks along the weights, so a thread mostly reads its own node's memory. All of it is only a
 * hint: what the system refuses is left as it was.
 */
#ifndef DROVER_ENGINE_TENSOR_PLACEMENT_H
#define DROVER_ENGINE_TENSOR_PLACEMENT_H

#include <pthread.h>
#include <stddef.h>

enum { PLACEMENT_MAX_NODES = 64 };

typedef struct {
    size_t nodes; /* 1 if nothing is placed */
    size_t first_thread[PLACEMENT_MAX_NODES + 1];
    struct hwloc_obj *node[PLACEMENT_MAX_NODES];
} placement;

/* Over the CPUs that the calling thread may use. */
placement placement_plan(size_t threads);

/* Where a node's share of `count` things starts, or for `nodes`, where the last ends. */
static inline size_t placement_share(const placement *p, size_t count, size_t node) {
    return count * p->first_thread[node] / p->first_thread[p->nodes];
}

/* Keeps thread number `index`, which the calling thread started, on its node. */
void placement_bind_thread(const placement *p, size_t index, pthread_t thread);

/* Shares out zeroed memory from pages_alloc, before it is filled. */
void placement_spread(const placement *p, void *memory, size_t bytes);

#endif
