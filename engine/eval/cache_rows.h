/* Which rows of a KV cache hold which sequence. Rows are lent in pages, lowest first, so that the room of a
 * reply that ends serves any other. A page of a shared prefix is free once its last holder lets go. */
#ifndef DROVER_ENGINE_EVAL_CACHE_ROWS_H
#define DROVER_ENGINE_EVAL_CACHE_ROWS_H

#include "engine/models/batch.h"

enum { CACHE_PAGE_ROWS = 2 * KERNEL_PANEL };

/* Starts with no holders, and all its pages free. */
typedef struct {
    uint32_t *holders; /* of each page */
    size_t pages, free_pages;
} cache_rows;

/* The rows of a sequence's positions. It has no more spans than positions, nor than the cache has pages. */
typedef struct {
    ops_span *spans;
    size_t count;
} row_lease;

static inline size_t cache_pages_for(size_t rows) {
    return (rows + CACHE_PAGE_ROWS - 1) / CACHE_PAGE_ROWS;
}

/* Makes an empty lease hold the first `length` positions of another. */
void lease_share(cache_rows *cache, const row_lease *from, uint32_t length, row_lease *to);
/* Adds free pages for `length` more positions. There must be enough. */
void lease_extend(cache_rows *cache, row_lease *lease, size_t length);
/* Leaves the lease empty. */
void lease_release(cache_rows *cache, row_lease *lease);

#endif
