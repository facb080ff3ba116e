/* Who fetches a blob from whom. It is all hints, and none of it is stored.
 *
 * A worker fetches a blob from its first byte to its last, and passes on whatever it has so far. So those who
 * want one blob form a chain, whose head alone takes it from the coordinator, and every link works at once.
 * Each says twice a second how far it has come, and is told its source anew: that is how a dead or slow one
 * is passed over. Start from {0}. */
#ifndef DROVER_COORDINATOR_SERVER_SWARMS_H
#define DROVER_COORDINATOR_SERVER_SWARMS_H

#include "common/buffer.h"
#include "common/hash.h"
#include "proto/transport/peer.h"

#define SWARMS_MAX 1024
/* A worker that says nothing for this long has stopped fetching. */
#define SWARM_SILENT_MS 3000
#define SWARM_MEASURE_MS 2000
#define SWARM_SHUN_MS 300000

/* The caller's, which must not move or go before swarms_forget. */
typedef struct {
    uint64_t id;
    peer_card card;
    int64_t shunned_until_ms; /* another could not fetch from it */
} swarm_worker;

typedef struct {
    buffer swarms;
} swarm_set;

/* The source for a request that has a blob, or NULL for the coordinator. */
const swarm_worker *swarms_advise(swarm_set *set, swarm_worker *asker, const Drover__SourceRequest *request,
                                  int64_t now_ms, uint32_t *generation);
void swarms_forget(swarm_set *set, const swarm_worker *worker);
void swarms_free(swarm_set *set);

#endif
