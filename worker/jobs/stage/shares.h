/* Divides an update's micro-batches among workers so that they finish together. */
#ifndef DROVER_WORKER_JOBS_STAGE_SHARES_H
#define DROVER_WORKER_JOBS_STAGE_SHARES_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    double tokens_per_s; /* Above 0. */
    uint64_t tokens;     /* Its share, which this sets. */
} stage_share;

/* Sets each micro-batch's owner, an index into `shares`. Ties go to the lowest index. */
void stage_shares_divide(const uint64_t *tokens, uint32_t *owners, size_t count, stage_share *shares,
                         size_t share_count);

#endif
