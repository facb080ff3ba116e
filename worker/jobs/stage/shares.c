#include "worker/jobs/stage/shares.h"

#include <math.h>

enum { HALVINGS = 30 };
/* A share that ends at a round number sends fewer sums, and one that is empty sends none. That is worth a
 * finish later by this part, and by the time that one sum travels. */
#define ROUNDING_SHARE 0.03

typedef struct {
    const uint64_t *tokens;
    size_t first, count;
    stage_share *shares;
    size_t share_count;
} problem;

/* Where a share that starts at `at` ends, if it has `limit_s`. */
static size_t reach(const problem *p, const stage_share *share, size_t at, double limit_s) {
    for (double left = (limit_s - share->delay_s) * share->tokens_per_s;
         at < p->count && (double)p->tokens[at] <= left; at++)
        left -= (double)p->tokens[at];
    return at;
}

static size_t reach_back(const problem *p, const stage_share *share, size_t at, double limit_s) {
    for (double left = (limit_s - share->delay_s) * share->tokens_per_s;
         at > p->first && (double)p->tokens[at - 1] <= left; at--)
        left -= (double)p->tokens[at - 1];
    return at;
}

static double soonest_finish_s(const problem *p) {
    double total = 0;
    for (size_t i = p->first; i < p->count; i++)
        total += (double)p->tokens[i];
    double low_s = (double)p->tokens[p->first] / p->shares->tokens_per_s,
           high_s = total / p->shares->tokens_per_s;
    for (int i = 0; i < HALVINGS; i++) {
        double middle_s = (low_s + high_s) / 2;
        size_t at = p->first;
        for (size_t k = 0; k < p->share_count; k++)
            at = reach(p, &p->shares[k], at, middle_s);
        *(at == p->count ? &high_s : &low_s) = middle_s;
    }
    return high_s;
}

/* The number from `low` to `high` that is a multiple of the highest power of two. */
static size_t roundest(size_t low, size_t high) {
    while (high > low && (high & (high - 1)) >= low)
        high &= high - 1;
    return high;
}

void stage_shares_divide(const uint64_t *tokens, size_t first, size_t count, stage_share *shares,
                         size_t share_count) {
    const problem p = {tokens, first, count, shares, share_count};
    double limit_s = soonest_finish_s(&p), journey_s = INFINITY;
    for (size_t i = 1; i < share_count; i++)
        journey_s = fmin(journey_s, shares[i].delay_s / 2);
    limit_s += ROUNDING_SHARE * limit_s + journey_s;
    /* First the earliest that each may end, for the later ones to manage the rest. */
    for (size_t i = share_count, at = count; i-- > 0; at = reach_back(&p, &shares[i], at, limit_s))
        shares[i].end = at;
    for (size_t i = 0, at = first; i < share_count; at = shares[i++].end) {
        size_t low = i == 0 ? first + 1 : at, high = reach(&p, &shares[i], at, limit_s);
        low = shares[i].end > low ? shares[i].end : low;
        shares[i].end = high == count ? count : high > low ? roundest(low, high) : low;
    }
}
