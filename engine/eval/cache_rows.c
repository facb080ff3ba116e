#include "engine/eval/cache_rows.h"

#include <assert.h>

/* Every span starts at a page, and no two of a lease have a page in common. */
static void count_holders(cache_rows *cache, const row_lease *lease, int change) {
    for (const ops_span *span = lease->spans; span < lease->spans + lease->count; span++) {
        uint32_t *holders = cache->holders + span->first / CACHE_PAGE_ROWS;
        for (size_t i = 0; i < cache_pages_for(span->count); i++) {
            holders[i] += change;
            cache->free_pages += holders[i] == 0;
        }
    }
}

void lease_share(cache_rows *cache, const row_lease *from, uint32_t length, row_lease *to) {
    assert(to->count == 0);
    to->count = batch_copy_spans(from->spans, length, to->spans);
    count_holders(cache, to, 1);
}

void lease_extend(cache_rows *cache, row_lease *lease, size_t length) {
    assert(cache_pages_for(length) <= cache->free_pages);
    for (uint32_t page = 0; length > 0; page++) {
        if (cache->holders[page] > 0)
            continue;
        cache->holders[page] = 1;
        cache->free_pages--;
        ops_span rows = {page * CACHE_PAGE_ROWS, (uint32_t)kernel_min(length, CACHE_PAGE_ROWS)};
        ops_span *next = &lease->spans[lease->count];
        if (lease->count > 0 && next[-1].first + next[-1].count == rows.first)
            next[-1].count += rows.count;
        else
            lease->spans[lease->count++] = rows;
        length -= rows.count;
    }
}

void lease_release(cache_rows *cache, row_lease *lease) {
    count_holders(cache, lease, -1);
    lease->count = 0;
}
