#include "proto/transport/peer.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

bool peer_read_key(ProtobufCBinaryData bytes, curve_key *key) {
    if (bytes.len == KEY_BYTES)
        memcpy(key->bytes, bytes.data, KEY_BYTES);
    return bytes.len == KEY_BYTES;
}

/* A name could block the loop of whoever dials it. */
static bool is_numeric(const char *host) {
    struct in6_addr unused;
    return inet_pton(AF_INET, host, &unused) == 1 || inet_pton(AF_INET6, host, &unused) == 1;
}

bool peer_read(const Drover__Peer *message, peer_card *card) {
    *card = (peer_card){0};
    if (!message || !peer_read_key(message->key, &card->key) || message->port == 0 ||
        message->port > UINT16_MAX || (message->host[0] && !is_numeric(message->host)))
        return false;
    snprintf(card->host, sizeof card->host, "%s", message->host);
    snprintf(card->name, sizeof card->name, "%s", message->name);
    card->port = (uint16_t)message->port;
    return true;
}

Drover__Peer peer_write(const peer_card *card) {
    Drover__Peer message = DROVER__PEER__INIT;
    message.key = (ProtobufCBinaryData){KEY_BYTES, (uint8_t *)card->key.bytes};
    message.host = (char *)card->host;
    message.port = card->port;
    message.name = (char *)card->name;
    return message;
}

join_file peer_join(const peer_card *card, const key_pair *keys, const net_address *coordinator) {
    join_file join = {
        .role = KEY_ROLE_WORKER, .address = *coordinator, .server_key = card->key, .keys = *keys};
    if (card->host[0])
        memcpy(join.address.host, card->host, sizeof card->host);
    join.address.port = card->port;
    return join;
}
