/* What the listening and the dialling side of the transport share. For those two files alone. */
#ifndef DROVER_PROTO_TRANSPORT_SOCKET_H
#define DROVER_PROTO_TRANSPORT_SOCKET_H

#include <zmq.h>

#include "proto/transport/transport.h"

/* The ZAP replies that a link can tell apart. */
#define TRANSPORT_ZAP_REFUSED 400
#define TRANSPORT_ZAP_FULL 500

#define TRANSPORT_HANDSHAKE_MS 10000
#define TRANSPORT_LINGER_MS 500

#define TRANSPORT_MAX_WAIT_SOCKETS (2 * TRANSPORT_MAX_WAIT_LINKS + 2)

/* A server's part in a wait: its two sockets, the second of which is readable when handshakes wait. */
void server_list_sockets(const transport_server *server, void *sockets[2]);
void server_answer_handshakes(transport_server *server);

/* Sets `err` from ZeroMQ's last error. Always fails. */
drover_status socket_error(drover_error *err, const char *action);

bool socket_set_int(void *socket, int option, int value);

/* Sets the limits, time-outs and address family that both sides use. */
bool socket_configure(void *socket, const net_endpoint *endpoint);

/* Closes the socket, if there is one. */
void socket_close(void *socket, int linger_ms);
void socket_end_context(void *context);

/* Makes the socket take in news of its connections, which sending does only now and then. */
void socket_refresh(void *socket);

/* Receives a frame without waiting. */
bool socket_receive_frame(void *socket, zmq_msg_t *frame);

/* Drops what follows `frame` in its message, overwriting it. Returns whether anything followed. */
bool socket_drop_rest(void *socket, zmq_msg_t *frame);

transport_send_result socket_send_frame(void *socket, const void *data, size_t size, int flags);

/* Waits for input on a socket (any may be NULL) or for `fds`. A signal is a wake-up, not an error. */
drover_status socket_poll(void *const *sockets, bool *readable, size_t count, struct pollfd *fds,
                          size_t fd_count, int timeout_ms, drover_error *err);

#endif
