/* Serves blobs from a worker's cache to the workers that the coordinator has given a pass.
 *
 * A blob that is still arriving is served as far as it has come, and a request beyond that waits, so a chain
 * of workers takes little longer than one. Nothing here checks the bytes: whoever fetches them does. */
#ifndef DROVER_WORKER_PEERS_LENDING_H
#define DROVER_WORKER_PEERS_LENDING_H

#include "proto/blobs/store.h"
#include "proto/schemas/wire.pb-c.h"
#include "proto/transport/transport.h"

#define LENDING_PASS_MS 30000
/* A request may overtake its pass, and is refused only after this long. */
#define LENDING_PASS_WAIT_MS 1000

/* Set the first three, and the rest to zero. */
typedef struct {
    const blob_store *store;
    /* Returns false if that connection has gone. */
    bool (*send)(void *user, const transport_peer *connection, Drover__Envelope *answer);
    void *user;
    buffer passes, requests, chunk;
} lending;

void lending_free(lending *self);

void lending_add_pass(lending *self, const Drover__Pass *pass, int64_t now_ms);
bool lending_knows(const lending *self, const curve_key *key);
/* A BlobGet from that connection. */
void lending_take(lending *self, const transport_message *from, const Drover__Envelope *message,
                  int64_t now_ms);
/* Answers what it can. Returns when it must be called again. */
int64_t lending_advance(lending *self, int64_t now_ms);

#endif
