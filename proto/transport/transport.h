/* The encrypted link between a server (a coordinator, or a worker that listens for others) and those who dial
 * it (links), over ZeroMQ with CURVE.
 *
 * Invariants:
 * - A message is one frame of at most TRANSPORT_MAX_MESSAGE_BYTES. It arrives whole or not at all, and in
 *   order within a connection. Nothing is queued for a connection that does not exist yet, and a send into a
 *   dead one may succeed: the protocol above must acknowledge and resend.
 * - A server admits only the keys that its owner allows, and looks the key up again for every message.
 * - Every connection has a fresh random peer id. It says where to reply, never who is speaking.
 * - Bulk data goes over a link of its own to the same port, so that it cannot delay a heartbeat.
 * - Only the wait functions block. They may return early with nothing to read, as when a signal arrives.
 *
 * A server or a link belongs to one thread at a time. A received message is lent until the next receive on,
 * or the closing of, its server or link. */
#ifndef DROVER_PROTO_TRANSPORT_TRANSPORT_H
#define DROVER_PROTO_TRANSPORT_TRANSPORT_H

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "proto/transport/join.h"

#define TRANSPORT_MAX_MESSAGE_BYTES ((size_t)16 << 20)
#define TRANSPORT_PEER_BYTES 16
#define TRANSPORT_MAX_GRANTS 16
#define TRANSPORT_MAX_WAIT_FDS 520
#define TRANSPORT_MAX_WAIT_LINKS 130

typedef struct {
    uint8_t bytes[TRANSPORT_PEER_BYTES];
} transport_peer;

typedef struct {
    const uint8_t *data;
    size_t size;
    transport_peer peer; /* on a server only */
    key_role role;       /* on a server only; KEY_ROLE_NONE if the key was revoked after it connected */
    curve_key key;       /* on a server only */
    const char *host;    /* on a server only: the numeric address that it came from, or NULL */
} transport_message;

typedef enum {
    TRANSPORT_SENT,      /* queued for a connection that seemed alive */
    TRANSPORT_FULL,      /* dropped: the other side is not keeping up */
    TRANSPORT_NO_PEER,   /* dropped: there is no such connection */
    TRANSPORT_TOO_LARGE, /* dropped: the other side would have hung up on it */
} transport_send_result;

/* ---- The listening side */

typedef struct transport_server transport_server;

typedef struct {
    curve_key public_key;
    key_role role;
} transport_grant;

/* Listens, admitting nobody until transport_server_allow. Port 0 picks a free port. Raises the process's
 * descriptor limit, and turns connections away before they use it up. */
drover_status transport_server_open(const net_address *listen, const key_pair *keys,
                                    transport_server **server, drover_error *err);
/* The same for a worker. It leaves the descriptor limit alone, which commands would inherit, and in place of
 * a list it asks `admits`, whose keys have KEY_ROLE_WORKER. */
typedef bool transport_admit_fn(void *user, const curve_key *key);
drover_status transport_server_open_for_peers(const net_address *listen, const key_pair *keys,
                                              transport_admit_fn *admits, void *user,
                                              transport_server **server, drover_error *err);
void transport_server_close(transport_server *server);
uint16_t transport_server_port(const transport_server *server);

/* Replaces the allow-list with at most TRANSPORT_MAX_GRANTS keys. It applies to open connections too. */
void transport_server_allow(transport_server *server, const transport_grant *grants, size_t count);

/* Waits for a message, for one of `fds` (whose revents it sets) or for the time-out (negative: none).
 * Handshakes are answered in here, so call it in every turn of the loop, with 0 when busy. */
drover_status transport_server_wait(transport_server *server, struct pollfd *fds, size_t fd_count,
                                    int timeout_ms, drover_error *err);

/* Returns false when no message is waiting. */
bool transport_server_receive(transport_server *server, transport_message *message);
transport_send_result transport_server_send(transport_server *server, const transport_peer *peer,
                                            const void *data, size_t size);

/* ---- The dialling side */

typedef struct transport_link transport_link;

typedef enum {
    TRANSPORT_CONNECTING,
    TRANSPORT_CONNECTED,
    TRANSPORT_UNKNOWN_HOST, /* the name does not resolve */
    TRANSPORT_UNREACHABLE,  /* nothing accepts connections at the address */
    TRANSPORT_WRONG_SERVER, /* something does, but it is not the holder of the join file's server key */
    TRANSPORT_KEY_REFUSED,  /* the coordinator does not know our key; waiting will not help */
    TRANSPORT_SERVER_FULL,  /* the coordinator has no descriptors to spare */
} transport_state;

/* Starts dialling, and dials again whenever the connection fails, trying each address of the host in turn.
 * Each time it reads the join file anew, and so follows a coordinator that has moved. Links share one I/O
 * thread, so a process may hold thousands. */
drover_status transport_link_open(const join_file *join, transport_link **link, drover_error *err);

/* Gives queued messages a moment to leave. */
void transport_link_close(transport_link *link);

/* Drops the connection and dials anew. Call it after a long silence, which is all that a half-open one shows.
 */
void transport_link_redial(transport_link *link);

/* CONNECTED, or else why the last attempt failed. */
transport_state transport_link_state(const transport_link *link);

/* Counts successful handshakes. When it changes, what was in flight is lost and the server sees a new peer.
 */
uint64_t transport_link_generation(const transport_link *link);

/* Sets `err` to why the link is not connected, or is silent, and what to do about it. Always fails. */
drover_status transport_link_explain(const transport_link *link, drover_error *err);

/* Like transport_server_wait; also returns when the state changes. Dialling advances in here. */
drover_status transport_link_wait(transport_link *link, struct pollfd *fds, size_t fd_count, int timeout_ms,
                                  drover_error *err);
/* For many links, and a server unless that is NULL. */
drover_status transport_wait(transport_server *server, transport_link *const *links, size_t count,
                             struct pollfd *fds, size_t fd_count, int timeout_ms, drover_error *err);

bool transport_link_receive(transport_link *link, transport_message *message);
transport_send_result transport_link_send(transport_link *link, const void *data, size_t size);

#endif
