/* The sum of an update's gradients, in a fixed binary tree over their micro-batch numbers:
 *
 *     ((g0 + g1) + (g2 + g3)) + ((g4 + g5) + g6)
 *
 * Subtrees are pushed from the left onto a stack, where two of a size merge as the digits of a binary counter
 * do. So n micro-batches take floor(log2 n) + 1 vectors, and a subtree has the same bytes wherever it is
 * summed.
 */
#ifndef DROVER_ENGINE_TRAIN_SUMS_H
#define DROVER_ENGINE_TRAIN_SUMS_H

#include "engine/ops/ops.h"

enum { SUMS_MAX_DEPTH = 65 };

typedef struct {
    float *values;
    double loss;
    uint64_t span; /* its micro-batches: a power of two */
} partial_sum;

/* Set `ctx`, `set`, `count` and the first vector, which is borrowed, and is zeros whenever the stack is
 * empty. The other vectors are made on first use. In a team each is the captain's part, and the members do
 * likewise. */
typedef struct {
    drover_context *ctx;
    const parameter_set *set;
    size_t count, depth; /* `count` includes any of the set's spare values */
    partial_sum stack[SUMS_MAX_DEPTH];
} gradient_sums;

void sums_free(gradient_sums *sums);

static inline size_t sums_whole_count(const gradient_sums *sums) {
    return parameter_set_whole(sums->set) + (sums->count - sums->set->count);
}

/* Whether a subtree of this span can come next. */
bool sums_fit(const gradient_sums *sums, uint64_t span);
/* A vector of zeros for the next subtree, or NULL if memory runs out. Fill it, then push. */
float *sums_next(gradient_sums *sums);
void sums_push(gradient_sums *sums, double loss, uint64_t span);
/* Both of those, for a subtree that was summed elsewhere, and is whole. */
bool sums_add(gradient_sums *sums, const float *values, double loss, uint64_t span);
/* Leaves the whole sum in the first vector, and returns its loss. */
double sums_finish(gradient_sums *sums);

#endif
