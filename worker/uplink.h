/* A worker's links to its coordinator: one for the agent and, from its first shared job on, one for relays,
 * which are too large to queue in front of a heartbeat. It tells the log why a connection is missing. */
#ifndef DROVER_WORKER_UPLINK_H
#define DROVER_WORKER_UPLINK_H

#include "proto/codec.h"
#include "proto/schemas/wire.pb-c.h"
#include "proto/transport/transport.h"
#include "worker/peers/post.h"

/* Start from {0}. */
typedef struct {
    join_file join;
    uint64_t session;
    transport_link *control, *bulk;
    uint64_t control_generation, bulk_generation; /* the last that were seen; 0 while the link is down */
    transport_state logged_state;
    int64_t opened_ms, attach_due_ms;
    bool ever_connected;
    buffer packed;
    arena received;
} uplink;

drover_status uplink_open(uplink *links, const char *join_path, uint64_t session, drover_error *err);
void uplink_close(uplink *links);

/* Dials anew if the join file now has another key. Returns whether it has. */
bool uplink_reload(uplink *links);
void uplink_redial(uplink *links);

/* For the worker's wait. Returns their count. */
size_t uplink_links(const uplink *links, transport_link *both[2]);

typedef enum { UPLINK_SAME, UPLINK_CONNECTED, UPLINK_LOST, UPLINK_REFUSED } uplink_change;

/* What became of the agent's link since the last call. `err` explains a refusal. */
uplink_change uplink_poll(uplink *links, drover_error *err);

/* The next message from either link, lent until the next call, or NULL. */
const Drover__Envelope *uplink_receive(uplink *links);
void uplink_send(uplink *links, const Drover__Envelope *message);

/* Call it in every turn while in a team, to keep relays coming over their own link. */
void uplink_attach(uplink *links, uint64_t epoch, const post *mail);
void uplink_relay(uplink *links, uint64_t epoch, const Drover__Relay *piece);

#endif
