/* A worker's dealings with other workers: its listener and its links to them, which carry its teams' post and
 * the blobs that it lends. Without a listener it has no links, and the post takes the relay. All of it runs
 * on the worker's main thread, and none of it blocks. */
#ifndef DROVER_WORKER_PEERS_PEERS_H
#define DROVER_WORKER_PEERS_PEERS_H

#include "proto/blobs/store.h"
#include "worker/peers/post.h"

/* Members beyond these get the relay. */
#define PEERS_MAX_LINKS (TRANSPORT_MAX_WAIT_LINKS - 2)

typedef struct {
    const net_address *listen; /* or NULL */
    const net_address *coordinator;
    const blob_store *store;
    void (*relay)(void *context, const Drover__Relay *piece);
    void *context;
} peers_options;

typedef struct peer_set peer_set;

/* Borrows all that the options point to. Close it after a failure too. */
drover_status peers_open(const peers_options *options, peer_set **opened, drover_error *err);
void peers_close(peer_set *self);

post *peers_post(peer_set *self);
/* Each is NULL without a listener. */
const Drover__Peer *peers_self(const peer_set *self);
const key_pair *peers_keys(const peer_set *self);
transport_server *peers_listener(peer_set *self);
/* For the worker's wait. Returns their count. */
size_t peers_links(const peer_set *self, transport_link *links[PEERS_MAX_LINKS]);

/* Takes a Relay or a Pass from the coordinator. Returns false for any other message. */
bool peers_take(peer_set *self, const Drover__Envelope *message);
/* Takes in what other workers have sent. */
void peers_receive(peer_set *self);
/* Sends what is due. Returns when it must be called again. */
int64_t peers_advance(peer_set *self);

#endif
