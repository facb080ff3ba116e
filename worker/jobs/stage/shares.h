/* Divides a run of micro-batches among workers, in their order, so that they finish together. */
#ifndef DROVER_WORKER_JOBS_STAGE_SHARES_H
#define DROVER_WORKER_JOBS_STAGE_SHARES_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    double tokens_per_s; /* Above 0. */
    double delay_s;      /* What the network adds, if it has a share at all: half each way. */
    size_t end; /* Of its share, which starts at the last one's end, and may be empty. This sets it. */
} stage_share;

/* Shares out the micro-batches from `first` to `count`, of which there is at least one. The first worker
 * always has some. */
void stage_shares_divide(const uint64_t *tokens, size_t first, size_t count, stage_share *shares,
                         size_t share_count);

#endif
