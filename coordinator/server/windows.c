#include "coordinator/server/windows.h"

#include <stdlib.h>

#define SWEEP_MS 250
/* A window holds four pieces, and may grow fourfold in a round trip. */
#define GROWTH 16

typedef struct {
    uint32_t extra_bytes;
    int64_t heard_ms;
    bool more;
} grant;

static uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static void sweep(window_budget *budget, int64_t now_ms) {
    budget->sweep_ms = now_ms + SWEEP_MS;
    budget->active = 0;
    for (size_t i = budget->transfers.count; i-- > 0;) {
        grant *given = budget->transfers.entries[i].value;
        budget->active += now_ms - given->heard_ms < WINDOW_IDLE_MS;
        if (now_ms - given->heard_ms >= (given->more ? WINDOW_HELD_MS : WINDOW_IDLE_MS)) {
            budget->granted_bytes -= given->extra_bytes;
            id_map_remove(&budget->transfers, budget->transfers.entries[i].id);
            free(given);
        }
    }
}

uint32_t windows_grant(window_budget *budget, uint64_t transfer, uint64_t bytes, bool more, int64_t now_ms) {
    if (now_ms >= budget->sweep_ms)
        sweep(budget, now_ms);
    uint64_t wanted = least(GROWTH * least(bytes, WINDOW_MOST_BYTES), WINDOW_MOST_BYTES);
    wanted = wanted > WINDOW_FREE_BYTES ? wanted - WINDOW_FREE_BYTES : 0;
    grant *given = id_map_get(&budget->transfers, transfer);
    if (!given) {
        if (!wanted || !(given = calloc(1, sizeof *given)) ||
            !id_map_put(&budget->transfers, transfer, given)) {
            free(given);
            return WINDOW_FREE_BYTES;
        }
        budget->active++;
    }
    budget->granted_bytes -= given->extra_bytes;
    uint64_t share = WINDOW_BUDGET_BYTES / (budget->active ? budget->active : 1);
    uint64_t room = least(share, WINDOW_BUDGET_BYTES - budget->granted_bytes);
    *given = (grant){(uint32_t)least(wanted > given->extra_bytes ? wanted : given->extra_bytes, room), now_ms,
                     more};
    budget->granted_bytes += given->extra_bytes;
    return WINDOW_FREE_BYTES + given->extra_bytes;
}

uint32_t windows_granted(const window_budget *budget, uint64_t transfer) {
    const grant *given = id_map_get(&budget->transfers, transfer);
    return WINDOW_FREE_BYTES + (given ? given->extra_bytes : 0);
}

void windows_free(window_budget *budget) {
    for (size_t i = 0; i < budget->transfers.count; i++)
        free(budget->transfers.entries[i].value);
    id_map_free(&budget->transfers);
}
