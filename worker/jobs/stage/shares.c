#include "worker/jobs/stage/shares.h"

#define NO_OWNER UINT32_MAX

static size_t largest_unowned(const uint64_t *tokens, const uint32_t *owners, size_t count) {
    size_t largest = count;
    for (size_t i = 0; i < count; i++)
        if (owners[i] == NO_OWNER && (largest == count || tokens[i] > tokens[largest]))
            largest = i;
    return largest;
}

static double finish_s(const stage_share *share, uint64_t more_tokens) {
    return (double)(share->tokens + more_tokens) / share->tokens_per_s;
}

/* Largest first, each to whoever would finish it soonest, so that the small ones even out the ends. */
void stage_shares_divide(const uint64_t *tokens, uint32_t *owners, size_t count, stage_share *shares,
                         size_t share_count) {
    for (size_t i = 0; i < share_count; i++)
        shares[i].tokens = 0;
    for (size_t i = 0; i < count; i++)
        owners[i] = NO_OWNER;
    for (size_t given = 0; given < count; given++) {
        size_t next = share_count == 1 ? given : largest_unowned(tokens, owners, count);
        uint32_t soonest = 0;
        for (uint32_t i = 1; i < share_count; i++)
            if (finish_s(&shares[i], tokens[next]) < finish_s(&shares[soonest], tokens[next]))
                soonest = i;
        owners[next] = soonest;
        shares[soonest].tokens += tokens[next];
    }
}
