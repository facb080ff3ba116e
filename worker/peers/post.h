/* The streams of bytes between this worker's attempts and the other members of their teams.
 *
 * Each stream arrives once and in order, whatever is lost on the way: the sender keeps its bytes until their
 * receipt comes. They go over a link while there is one that works, and otherwise through the coordinator.
 * Two attempts of this worker need neither. The post has no socket or clock of its own. */
#ifndef DROVER_WORKER_PEERS_POST_H
#define DROVER_WORKER_PEERS_POST_H

#include "proto/schemas/executor.pb-c.h"
#include "proto/transport/peer.h"
#include "proto/transport/transport.h"

/* A link that brings no receipt for this long is given up. */
#define POST_LINK_PATIENCE_MS 2000

typedef struct {
    enum {
        POST_RELAY,   /* through the coordinator */
        POST_DIALLED, /* over this worker's link to the holder of `key` */
        POST_ACCEPTED /* over `connection`, which that one made */
    } kind;
    curve_key key;
    transport_peer connection;
} post_way;

#define POST_NO_LINK 0
#define POST_DIALLING UINT64_MAX

/* None of these may call the post. */
typedef struct {
    /* A number for the working connection to that worker, never the same for two; or one of the above. */
    uint64_t (*connection)(void *user, const peer_card *peer);
    void (*stalled)(void *user, const peer_card *peer);
    void (*send)(void *user, const post_way *way, const Drover__Relay *piece); /* which may be lost */
    void *user;
} post_carrier;

typedef struct post post;

/* Returns NULL when out of memory. */
post *post_create(const post_carrier *carrier);
void post_destroy(post *self);

/* From here until post_close, the attempt has an address. Each of these returns false when out of memory. */
bool post_open(post *self, uint64_t attempt);
void post_close(post *self, uint64_t attempt);
bool post_set_team(post *self, const Drover__Team *team, int64_t now_ms);
bool post_write(post *self, uint64_t attempt, const Drover__Mail *mail);

/* Sets the `from` and `data` of the next bytes for the attempt, which are lent until the next call. */
bool post_read(post *self, uint64_t attempt, Drover__Mail *mail);

/* A piece or a receipt. One that came over a link counts only if a team gives its sender that key. */
void post_take(post *self, const post_way *way, const Drover__Relay *piece, int64_t now_ms);
/* Sends what is due. Returns when it must be called again, if nothing is written or taken before. */
int64_t post_advance(post *self, int64_t now_ms);

/* Whether a team names the key. */
bool post_knows(const post *self, const curve_key *key);
/* Counts the streams to other workers, by the way that they last took. */
void post_count(const post *self, uint32_t *linked, uint32_t *relayed);

#endif
