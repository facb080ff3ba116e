/* What a leader and its helpers say to each other, and who says it to whom.
 *
 * In the tree of sums (<drover/train.h>), micro-batch s > 0 starts one largest subtree, whose span is the
 * lowest set bit of s. That subtree is added to the one that starts at s with that bit cleared. Each is
 * summed by the member whose share has its first micro-batch, so only subtrees that are cut off by the edge
 * of a share travel: with equal shares, one from each helper. The weights go down the same tree over the
 * members' places.
 *
 *     place            0           1           2           3
 *     micro-batches    0 1         2 3         4 5         6 7
 *     sums             <---------- 2..3                                weights: 0 to 1 and 2, and 2 to 3
 *                      <---------------------- 4..7 <----- 6..7
 */
#ifndef DROVER_WORKER_JOBS_STAGE_TREE_H
#define DROVER_WORKER_JOBS_STAGE_TREE_H

#include <drover/limits.h>

#include "worker/jobs/stage/setup.h"

#define TREE_MAX_MEMBERS DROVER_MAX_TEAM
/* A helper says something this often, unless it is in the middle of a micro-batch. */
#define TREE_PULSE_MS 200

/* A message's micro_batch is one of these, and its step is the number of the plan that it belongs to. */
#define TREE_FIRST_TAG (UINT32_MAX - 15)
#define TREE_NOTE TREE_FIRST_TAG /* A tree_note, to the leader. The first says that the helper is ready. */
#define TREE_PLAN (TREE_FIRST_TAG + 1)    /* A tree_plan, as far as its last share. */
#define TREE_WEIGHTS (TREE_FIRST_TAG + 2) /* The next piece of the trainable parameters. */
#define TREE_SUM (TREE_FIRST_TAG + 3)     /* A tree_sum. */

/* Since the last one. */
typedef struct {
    uint64_t tokens;
    double busy_s;
    double weights_s; /* From a plan until its weights had come; or 0. */
} tree_note;

typedef struct {
    uint64_t attempt;
    uint64_t end; /* Its share runs from the last one's end. The leader's is the first, and runs from 0. */
} tree_share;

typedef struct {
    uint64_t step;
    uint64_t count;
    tree_share shares[TREE_MAX_MEMBERS];
} tree_plan;

typedef struct {
    uint64_t first;
    double loss_sum;
    float values[];
} tree_sum;

/* A member's part in a plan. */
typedef struct {
    stage_setup *stage;
    tree_plan plan;
    uint64_t number; /* Of the plan. Each has a higher one than the last. */
    size_t place;
    size_t next; /* The first micro-batch that is not yet in its pending sum, or sent on. */
    uint64_t sent_bytes;
} tree_part;

static inline size_t tree_span(size_t first) {
    return first & -first;
}

static inline size_t tree_plan_bytes(const tree_plan *plan) {
    return offsetof(tree_plan, shares) + plan->count * sizeof *plan->shares;
}

/* Passes on weights to the places below this one, in pieces, which they pass on at once. */
drover_status tree_send_weights(tree_part *part, const void *data, size_t size, drover_error *err);
/* The same of the stage's own, as the leader does. */
drover_status tree_send_own_weights(tree_part *part, drover_error *err);
/* Sends the pending sum, of the subtree that starts at `first`, to where it is added. */
drover_status tree_send_sum(tree_part *part, size_t first, drover_error *err);

/* Whether a sum of the present plan is the one to add now. Any other waits in the mailbox. */
bool tree_sum_is_next(const tree_part *part, const job_message *message);
drover_status tree_add_sum(tree_part *part, const job_message *message, drover_error *err);

#endif
