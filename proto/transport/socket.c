#include "proto/transport/socket.h"

#include <assert.h>
#include <errno.h>

/* ZeroMQ's limit counts the bytes that CURVE adds to a frame. */
#define CURVE_OVERHEAD_BYTES 33
#define QUEUE_MESSAGES 512
#define UNACKNOWLEDGED_MS 30000

drover_status socket_error(drover_error *err, const char *action) {
    return error_set(err, DROVER_ERROR_NETWORK, "cannot %s: %s", action, zmq_strerror(zmq_errno()));
}

bool socket_set_int(void *socket, int option, int value) {
    return zmq_setsockopt(socket, option, &value, sizeof value) == 0;
}

/* ZMTP heartbeats stay off: with a full queue and a departing peer they abort the process in libzmq 4.3.4. */
bool socket_configure(void *socket, const net_endpoint *endpoint) {
    const int options[][2] = {
        {ZMQ_IPV6, endpoint->socket_address.ss_family == AF_INET6},
        {ZMQ_SNDHWM, QUEUE_MESSAGES},
        {ZMQ_RCVHWM, QUEUE_MESSAGES},
        {ZMQ_TCP_KEEPALIVE, 1},
        {ZMQ_TCP_KEEPALIVE_IDLE, 15},
        {ZMQ_TCP_KEEPALIVE_INTVL, 5},
        {ZMQ_TCP_KEEPALIVE_CNT, 3},
        {ZMQ_TCP_MAXRT, UNACKNOWLEDGED_MS},
    };
    for (size_t i = 0; i < sizeof options / sizeof options[0]; i++)
        if (!socket_set_int(socket, options[i][0], options[i][1]))
            return false;
    int64_t frame_bytes = (int64_t)TRANSPORT_MAX_MESSAGE_BYTES + CURVE_OVERHEAD_BYTES;
    return zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &frame_bytes, sizeof frame_bytes) == 0;
}

void socket_close(void *socket, int linger_ms) {
    if (!socket)
        return;
    socket_set_int(socket, ZMQ_LINGER, linger_ms);
    zmq_close(socket);
}

void socket_end_context(void *context) {
    while (context && zmq_ctx_term(context) != 0 && errno == EINTR)
        continue;
}

void socket_refresh(void *socket) {
    int events;
    size_t size = sizeof events;
    zmq_getsockopt(socket, ZMQ_EVENTS, &events, &size);
}

bool socket_receive_frame(void *socket, zmq_msg_t *frame) {
    while (zmq_msg_recv(frame, socket, ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return false;
    return true;
}

bool socket_drop_rest(void *socket, zmq_msg_t *frame) {
    bool dropped = false;
    while (zmq_msg_more(frame) && socket_receive_frame(socket, frame))
        dropped = true;
    return dropped;
}

transport_send_result socket_send_frame(void *socket, const void *data, size_t size, int flags) {
    while (zmq_send(socket, data, size, flags | ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return errno == EHOSTUNREACH ? TRANSPORT_NO_PEER : TRANSPORT_FULL;
    return TRANSPORT_SENT;
}

static short convert_events(short events, bool to_zmq) {
    static const short pairs[][2] = {{POLLIN, ZMQ_POLLIN}, {POLLOUT, ZMQ_POLLOUT}, {POLLERR, ZMQ_POLLERR}};
    int converted = 0;
    for (size_t i = 0; i < sizeof pairs / sizeof pairs[0]; i++)
        if (events & pairs[i][!to_zmq])
            converted |= pairs[i][to_zmq];
    return (short)converted;
}

drover_status socket_poll(void *const *sockets, bool *readable, size_t count, struct pollfd *fds,
                          size_t fd_count, int timeout_ms, drover_error *err) {
    assert(count <= TRANSPORT_MAX_WAIT_SOCKETS && fd_count <= TRANSPORT_MAX_WAIT_FDS);
    zmq_pollitem_t items[TRANSPORT_MAX_WAIT_SOCKETS + TRANSPORT_MAX_WAIT_FDS];
    for (size_t i = 0; i < count; i++)
        items[i] = (zmq_pollitem_t){.socket = sockets[i], .fd = -1, .events = ZMQ_POLLIN};
    for (size_t i = 0; i < fd_count; i++)
        items[count + i] = (zmq_pollitem_t){.fd = fds[i].fd, .events = convert_events(fds[i].events, true)};

    if (zmq_poll(items, (int)(count + fd_count), timeout_ms < 0 ? -1 : timeout_ms) < 0 && errno != EINTR)
        return socket_error(err, "wait for the network");
    for (size_t i = 0; i < count; i++)
        readable[i] = items[i].revents & ZMQ_POLLIN;
    for (size_t i = 0; i < fd_count; i++)
        fds[i].revents = convert_events(items[count + i].revents, false);
    return DROVER_OK;
}
