/* A worker that listens for others, as a plain value and as a message. */
#ifndef DROVER_PROTO_TRANSPORT_PEER_H
#define DROVER_PROTO_TRANSPORT_PEER_H

#include "proto/schemas/wire.pb-c.h"
#include "proto/transport/join.h"

#define PEER_HOST_BYTES 48
#define PEER_NAME_BYTES 72

typedef struct {
    curve_key key;
    char host[PEER_HOST_BYTES]; /* numeric, or empty: see Peer in wire.proto */
    uint16_t port;              /* 0 if there is no such worker */
    char name[PEER_NAME_BYTES];
} peer_card;

/* False, leaving a port of 0, if the message is NULL or malformed. */
bool peer_read(const Drover__Peer *message, peer_card *card);
/* The message borrows the card. */
Drover__Peer peer_write(const peer_card *card);
bool peer_read_key(ProtobufCBinaryData bytes, curve_key *key);

/* What a worker with those keys needs in order to dial it. */
join_file peer_join(const peer_card *card, const key_pair *keys, const net_address *coordinator);

#endif
