#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proto/transport/socket.h"

/* Descriptors left for the database, blobs and HTTP when connections are turned away. */
#define SPARE_DESCRIPTORS 64
#define MAX_DESCRIPTORS 65536
#define LISTEN_BACKLOG 4096

enum {
    ZAP_VERSION,
    ZAP_REQUEST_ID,
    ZAP_DOMAIN,
    ZAP_ADDRESS,
    ZAP_IDENTITY,
    ZAP_MECHANISM,
    ZAP_KEY,
    ZAP_FRAMES
};

struct transport_server {
    void *context; /* its own, because a context has one ZAP handler */
    void *router;
    void *zap;
    zmq_msg_t received;
    uint16_t port;
    int descriptor_limit;
    transport_grant grants[TRANSPORT_MAX_GRANTS];
    size_t grant_count;
    transport_admit_fn *admits; /* if not NULL, it stands for the grants */
    void *user;
};

static int descriptor_limit(bool raise) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return MAX_DESCRIPTORS;
    struct rlimit raised = {limit.rlim_max < MAX_DESCRIPTORS ? limit.rlim_max : MAX_DESCRIPTORS,
                            limit.rlim_max};
    if (raise && raised.rlim_cur > limit.rlim_cur && setrlimit(RLIMIT_NOFILE, &raised) == 0)
        limit = raised;
    return limit.rlim_cur < MAX_DESCRIPTORS ? (int)limit.rlim_cur : MAX_DESCRIPTORS;
}

/* The kernel hands out the lowest free descriptor, so its number tells how full the table is. */
static bool has_spare_descriptors(const transport_server *server) {
    int probe = open("/", O_RDONLY | O_CLOEXEC);
    if (probe < 0)
        return false;
    close(probe);
    return probe < server->descriptor_limit - SPARE_DESCRIPTORS;
}

static key_role role_of(const transport_server *server, const curve_key *key) {
    if (server->admits)
        return server->admits(server->user, key) ? KEY_ROLE_WORKER : KEY_ROLE_NONE;
    for (size_t i = 0; i < server->grant_count; i++)
        if (key_equal(&server->grants[i].public_key, key))
            return server->grants[i].role;
    return KEY_ROLE_NONE;
}

static void zap_reply(transport_server *server, zmq_msg_t request[ZAP_FRAMES]) {
    curve_key key = {0};
    if (zmq_msg_size(&request[ZAP_KEY]) == KEY_BYTES)
        memcpy(key.bytes, zmq_msg_data(&request[ZAP_KEY]), KEY_BYTES);
    int code = role_of(server, &key) == KEY_ROLE_NONE ? TRANSPORT_ZAP_REFUSED
               : has_spare_descriptors(server)        ? 200
                                                      : TRANSPORT_ZAP_FULL;
    char status[4];
    char user_id[KEY_TEXT_BYTES];
    snprintf(status, sizeof status, "%d", code);
    key_to_text(&key, user_id);

    zmq_msg_t *id = &request[ZAP_REQUEST_ID];
    socket_send_frame(server->zap, "1.0", 3, ZMQ_SNDMORE);
    socket_send_frame(server->zap, zmq_msg_data(id), zmq_msg_size(id), ZMQ_SNDMORE);
    socket_send_frame(server->zap, status, 3, ZMQ_SNDMORE);
    socket_send_frame(server->zap, "", 0, ZMQ_SNDMORE);
    socket_send_frame(server->zap, user_id, KEY_TEXT_BYTES - 1, ZMQ_SNDMORE);
    socket_send_frame(server->zap, "", 0, 0);
}

/* Returns false when no handshake is waiting. */
static bool zap_answer_one(transport_server *server) {
    zmq_msg_t request[ZAP_FRAMES];
    for (size_t i = 0; i < ZAP_FRAMES; i++)
        zmq_msg_init(&request[i]);
    bool waiting = socket_receive_frame(server->zap, &request[0]);
    if (waiting) {
        for (size_t i = 1; i < ZAP_FRAMES && zmq_msg_more(&request[i - 1]); i++)
            socket_receive_frame(server->zap, &request[i]);
        socket_drop_rest(server->zap, &request[ZAP_KEY]);
        zap_reply(server, request);
    }
    for (size_t i = 0; i < ZAP_FRAMES; i++)
        zmq_msg_close(&request[i]);
    return waiting;
}

static bool router_configure(void *router, const net_endpoint *endpoint, const key_pair *keys) {
    static const char domain[] = "drover";
    return socket_configure(router, endpoint) && socket_set_int(router, ZMQ_ROUTER_MANDATORY, 1) &&
           socket_set_int(router, ZMQ_BACKLOG, LISTEN_BACKLOG) &&
           socket_set_int(router, ZMQ_HANDSHAKE_IVL, TRANSPORT_HANDSHAKE_MS) &&
           socket_set_int(router, ZMQ_CURVE_SERVER, 1) &&
           zmq_setsockopt(router, ZMQ_ZAP_DOMAIN, domain, sizeof domain - 1) == 0 &&
           zmq_setsockopt(router, ZMQ_CURVE_SECRETKEY, keys->secret_key.bytes, KEY_BYTES) == 0;
}

static drover_status read_bound_port(transport_server *server, drover_error *err) {
    char url[128];
    size_t size = sizeof url;
    if (zmq_getsockopt(server->router, ZMQ_LAST_ENDPOINT, url, &size) != 0 || !strrchr(url, ':'))
        return socket_error(err, "find the port that was bound");
    server->port = (uint16_t)strtoul(strrchr(url, ':') + 1, NULL, 10);
    return DROVER_OK;
}

/* Left to itself, ZeroMQ lets each waiting message pin a whole receive buffer, which with a thousand peers is
 * most of a coordinator's memory. The header hides the option among its drafts, but the library takes it. */
static void *context_create(void) {
    enum { ZERO_COPY_RECV = 10 };
    void *context = zmq_ctx_new();
    if (context)
        zmq_ctx_set(context, ZERO_COPY_RECV, 0);
    return context;
}

static drover_status server_listen(transport_server *server, const net_address *listen, const key_pair *keys,
                                   drover_error *err) {
    net_endpoint endpoints[ADDRESS_MAX_ENDPOINTS];
    size_t count;
    TRY(address_resolve(listen, endpoints, &count, err));
    const net_endpoint *endpoint = address_choose(endpoints, count);

    /* Without a ZAP handler in place before the bind, CURVE admits any key. */
    if (!(server->context = context_create()) || !(server->zap = zmq_socket(server->context, ZMQ_REP)) ||
        zmq_bind(server->zap, "inproc://zeromq.zap.01") != 0 ||
        !(server->router = zmq_socket(server->context, ZMQ_ROUTER)) ||
        !router_configure(server->router, endpoint, keys))
        return socket_error(err, "set up an encrypted socket");
    if (zmq_bind(server->router, endpoint->url) != 0) {
        const char *cause = zmq_strerror(zmq_errno());
        char text[ADDRESS_TEXT_BYTES];
        address_format(listen, text);
        return error_set(err, DROVER_ERROR_NETWORK, "cannot listen on %s: %s", text, cause);
    }
    return read_bound_port(server, err);
}

drover_status transport_server_open_for_peers(const net_address *listen, const key_pair *keys,
                                              transport_admit_fn *admits, void *user,
                                              transport_server **server, drover_error *err) {
    *server = calloc(1, sizeof **server);
    if (!*server)
        return error_memory(err);
    zmq_msg_init(&(*server)->received);
    (*server)->admits = admits;
    (*server)->user = user;
    (*server)->descriptor_limit = descriptor_limit(!admits);
    drover_status status = server_listen(*server, listen, keys, err);
    if (status != DROVER_OK) {
        transport_server_close(*server);
        *server = NULL;
    }
    return status;
}

drover_status transport_server_open(const net_address *listen, const key_pair *keys,
                                    transport_server **server, drover_error *err) {
    return transport_server_open_for_peers(listen, keys, NULL, NULL, server, err);
}

void transport_server_close(transport_server *server) {
    if (!server)
        return;
    zmq_msg_close(&server->received);
    socket_close(server->router, TRANSPORT_LINGER_MS);
    socket_close(server->zap, 0);
    socket_end_context(server->context);
    free(server);
}

uint16_t transport_server_port(const transport_server *server) {
    return server->port;
}

void transport_server_allow(transport_server *server, const transport_grant *grants, size_t count) {
    assert(count <= TRANSPORT_MAX_GRANTS);
    for (size_t i = 0; i < count; i++)
        server->grants[i] = grants[i];
    server->grant_count = count;
}

void server_list_sockets(const transport_server *server, void *sockets[2]) {
    sockets[0] = server->router;
    sockets[1] = server->zap;
}

void server_answer_handshakes(transport_server *server) {
    while (zap_answer_one(server))
        continue;
}

drover_status transport_server_wait(transport_server *server, struct pollfd *fds, size_t fd_count,
                                    int timeout_ms, drover_error *err) {
    void *sockets[2];
    bool readable[2];
    server_list_sockets(server, sockets);
    TRY(socket_poll(sockets, readable, 2, fds, fd_count, timeout_ms, err));
    if (readable[1])
        server_answer_handshakes(server);
    return DROVER_OK;
}

bool transport_server_receive(transport_server *server, transport_message *message) {
    zmq_msg_t *frame = &server->received;
    while (socket_receive_frame(server->router, frame)) {
        bool has_peer = zmq_msg_size(frame) == TRANSPORT_PEER_BYTES;
        if (has_peer)
            memcpy(message->peer.bytes, zmq_msg_data(frame), TRANSPORT_PEER_BYTES);
        if (!zmq_msg_more(frame) || !socket_receive_frame(server->router, frame) ||
            socket_drop_rest(server->router, frame) || !has_peer)
            continue;
        const char *user_id = zmq_msg_gets(frame, "User-Id");
        bool has_key = user_id && key_from_text(user_id, &message->key);
        message->role = has_key ? role_of(server, &message->key) : KEY_ROLE_NONE;
        message->host = zmq_msg_gets(frame, "Peer-Address");
        message->data = zmq_msg_data(frame);
        message->size = zmq_msg_size(frame);
        return true;
    }
    return false;
}

transport_send_result transport_server_send(transport_server *server, const transport_peer *peer,
                                            const void *data, size_t size) {
    if (size > TRANSPORT_MAX_MESSAGE_BYTES)
        return TRANSPORT_TOO_LARGE;
    transport_send_result result =
        socket_send_frame(server->router, peer->bytes, sizeof peer->bytes, ZMQ_SNDMORE);
    return result == TRANSPORT_SENT ? socket_send_frame(server->router, data, size, 0) : result;
}
