/* Shares a fixed budget of bytes in flight among all transfers, which bounds the memory that they take.
 *
 * Any transfer may have WINDOW_FREE_BYTES in flight, which is less than its connection costs. Beyond that it
 * is granted what it can use, up to an equal share and to what the others have left. Start from {0}. */
#ifndef DROVER_COORDINATOR_SERVER_WINDOWS_H
#define DROVER_COORDINATOR_SERVER_WINDOWS_H

#include "coordinator/core/id_map.h"
#include "proto/schemas/wire.pb-c.h"

#define WINDOW_FREE_BYTES ((uint32_t)DROVER__BLOB_LIMITS__FREE_WINDOW_BYTES)
#define WINDOW_BUDGET_BYTES ((uint32_t)16 << 20)
#define WINDOW_MOST_BYTES ((uint32_t)4 << 20)
/* A transfer that goes silent may still have its bytes queued here, for as long as a dead connection lasts.
 */
#define WINDOW_HELD_MS 30000
#define WINDOW_IDLE_MS 2000

typedef struct {
    id_map transfers;
    uint32_t granted_bytes; /* beyond those that are free */
    uint32_t active;
    int64_t sweep_ms;
} window_budget;

/* For a transfer that has just moved `bytes`. `more` says that it was not yet done. */
uint32_t windows_grant(window_budget *budget, uint64_t transfer, uint64_t bytes, bool more, int64_t now_ms);
/* What it was last granted. */
uint32_t windows_granted(const window_budget *budget, uint64_t transfer);
void windows_free(window_budget *budget);

#endif
