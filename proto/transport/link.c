/* Each attempt to connect has a socket of its own, and so a fresh routing id and an empty queue. ZeroMQ's own
 * reconnection, which would keep both, is off. */
#include <assert.h>
#include <pthread.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "proto/transport/socket.h"

#define CONNECT_MS 3000
#define FIRST_PAUSE_MS 50
#define LONGEST_PAUSE_MS 1000
#define MAX_SOCKETS 65535

struct transport_link {
    join_file join;
    void *context;
    void *dealer; /* NULL between attempts */
    void *monitor;
    zmq_msg_t received;
    net_endpoint endpoints[ADDRESS_MAX_ENDPOINTS];
    size_t endpoint_count;
    size_t next_endpoint;
    transport_state state;
    transport_state round_failure; /* the most telling failure among the host's addresses */
    bool reached;                  /* this attempt's TCP connection was accepted */
    bool stalled;                  /* the last failure was a handshake that went unanswered */
    uint64_t generation;
    int64_t deadline_ms; /* of this attempt, or for starting the next */
    int pause_ms;
};

static struct {
    pthread_mutex_t lock;
    void *context;
    size_t users;
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void *context_acquire(void) {
    pthread_mutex_lock(&shared.lock);
    if (!shared.context && (shared.context = zmq_ctx_new()))
        zmq_ctx_set(shared.context, ZMQ_MAX_SOCKETS, MAX_SOCKETS);
    void *context = shared.context;
    shared.users += context != NULL;
    pthread_mutex_unlock(&shared.lock);
    return context;
}

static void context_release(void) {
    pthread_mutex_lock(&shared.lock);
    if (--shared.users == 0) {
        socket_end_context(shared.context);
        shared.context = NULL;
    }
    pthread_mutex_unlock(&shared.lock);
}

static void hang_up(transport_link *link, int linger_ms) {
    /* In this order: an event for a monitor that nobody reads would block the I/O thread for good. */
    if (link->dealer)
        zmq_socket_monitor(link->dealer, NULL, 0);
    socket_close(link->monitor, 0);
    socket_close(link->dealer, linger_ms);
    link->monitor = link->dealer = NULL;
    link->reached = false;
}

/* Moves on to the host's next address, or pauses when all have been tried. */
static void attempt_failed(transport_link *link, transport_state why) {
    hang_up(link, 0);
    if (why > link->round_failure)
        link->round_failure = why;
    link->deadline_ms = clock_now_ms();
    if (link->next_endpoint < link->endpoint_count)
        return;
    link->state = link->round_failure;
    /* The jitter spreads out the workers of a restarted coordinator. */
    link->deadline_ms += link->pause_ms / 2 + (int64_t)randombytes_uniform((uint32_t)link->pause_ms / 2);
    link->pause_ms = link->pause_ms * 2 < LONGEST_PAUSE_MS ? link->pause_ms * 2 : LONGEST_PAUSE_MS;
}

static bool dealer_configure(transport_link *link, const net_endpoint *endpoint) {
    transport_peer id;
    randombytes_buf(id.bytes, sizeof id.bytes);
    id.bytes[0] |= 1; /* ZeroMQ reserves ids that start with zero */
    char id_text[2 * TRANSPORT_PEER_BYTES + 1];
    char monitor_url[64];
    snprintf(monitor_url, sizeof monitor_url, "inproc://monitor-%s",
             sodium_bin2hex(id_text, sizeof id_text, id.bytes, sizeof id.bytes));

    void *dealer = link->dealer;
    const join_file *join = &link->join;
    return socket_configure(dealer, endpoint) && socket_set_int(dealer, ZMQ_IMMEDIATE, 1) &&
           socket_set_int(dealer, ZMQ_RECONNECT_IVL, -1) &&
           socket_set_int(dealer, ZMQ_CONNECT_TIMEOUT, CONNECT_MS) &&
           zmq_setsockopt(dealer, ZMQ_ROUTING_ID, id.bytes, sizeof id.bytes) == 0 &&
           zmq_setsockopt(dealer, ZMQ_CURVE_SERVERKEY, join->server_key.bytes, KEY_BYTES) == 0 &&
           zmq_setsockopt(dealer, ZMQ_CURVE_PUBLICKEY, join->keys.public_key.bytes, KEY_BYTES) == 0 &&
           zmq_setsockopt(dealer, ZMQ_CURVE_SECRETKEY, join->keys.secret_key.bytes, KEY_BYTES) == 0 &&
           zmq_socket_monitor(dealer, monitor_url, ZMQ_EVENT_ALL) == 0 &&
           zmq_connect(link->monitor, monitor_url) == 0;
}

static drover_status dial(transport_link *link, drover_error *err) {
    if (link->next_endpoint >= link->endpoint_count) {
        drover_error ignored = {0};
        /* The coordinator may have moved. */
        if (join_renew(&link->join))
            link->state = TRANSPORT_CONNECTING;
        link->next_endpoint = 0;
        link->round_failure = TRANSPORT_CONNECTING;
        if (address_resolve(&link->join.address, link->endpoints, &link->endpoint_count, &ignored) !=
            DROVER_OK) {
            attempt_failed(link, TRANSPORT_UNKNOWN_HOST);
            return DROVER_OK;
        }
    }
    const net_endpoint *endpoint = &link->endpoints[link->next_endpoint++];
    link->deadline_ms = clock_now_ms() + TRANSPORT_HANDSHAKE_MS;
    if (!(link->dealer = zmq_socket(link->context, ZMQ_DEALER)) ||
        !(link->monitor = zmq_socket(link->context, ZMQ_PAIR)) || !dealer_configure(link, endpoint)) {
        drover_status status = socket_error(err, "set up an encrypted socket");
        hang_up(link, 0);
        return status;
    }
    if (zmq_connect(link->dealer, endpoint->url) != 0)
        attempt_failed(link, TRANSPORT_UNREACHABLE);
    return DROVER_OK;
}

static void handle_event(transport_link *link, uint16_t event, uint32_t value) {
    switch (event) {
    case ZMQ_EVENT_CONNECTED: link->reached = true; break;
    case ZMQ_EVENT_HANDSHAKE_SUCCEEDED:
        socket_refresh(link->dealer);
        link->state = TRANSPORT_CONNECTED;
        link->generation++;
        link->pause_ms = FIRST_PAUSE_MS;
        break;
    case ZMQ_EVENT_HANDSHAKE_FAILED_AUTH:
        attempt_failed(link, value == TRANSPORT_ZAP_FULL ? TRANSPORT_SERVER_FULL : TRANSPORT_KEY_REFUSED);
        break;
    case ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL:
    case ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL:
    case ZMQ_EVENT_DISCONNECTED:
    case ZMQ_EVENT_CLOSED:
        link->stalled = false;
        if (link->state == TRANSPORT_CONNECTED)
            transport_link_redial(link);
        else
            attempt_failed(link, link->reached ? TRANSPORT_WRONG_SERVER : TRANSPORT_UNREACHABLE);
        break;
    default: break;
    }
}

static void read_events(transport_link *link) {
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    while (link->monitor && socket_receive_frame(link->monitor, &frame)) {
        uint16_t event = 0;
        uint32_t value = 0;
        if (zmq_msg_size(&frame) == sizeof event + sizeof value) {
            memcpy(&event, zmq_msg_data(&frame), sizeof event);
            memcpy(&value, (const char *)zmq_msg_data(&frame) + sizeof event, sizeof value);
        }
        socket_drop_rest(link->monitor, &frame);
        handle_event(link, event, value);
    }
    zmq_msg_close(&frame);
}

static drover_status advance(transport_link *link, drover_error *err) {
    if (link->state == TRANSPORT_CONNECTED || clock_now_ms() < link->deadline_ms)
        return DROVER_OK;
    if (!link->dealer)
        return dial(link, err);
    link->stalled = link->reached;
    attempt_failed(link, link->reached ? TRANSPORT_WRONG_SERVER : TRANSPORT_UNREACHABLE);
    return DROVER_OK;
}

drover_status transport_link_open(const join_file *join, transport_link **link, drover_error *err) {
    *link = NULL;
    if (sodium_init() < 0)
        return error_set(err, DROVER_ERROR_FAILED, "cannot start libsodium");
    transport_link *opened = malloc(sizeof *opened);
    if (!opened)
        return error_memory(err);
    *opened = (transport_link){.join = *join, .context = context_acquire(), .pause_ms = FIRST_PAUSE_MS};
    zmq_msg_init(&opened->received);
    drover_status status = opened->context ? dial(opened, err) : socket_error(err, "start ZeroMQ");
    if (status == DROVER_OK)
        *link = opened;
    else
        transport_link_close(opened);
    return status;
}

void transport_link_close(transport_link *link) {
    if (!link)
        return;
    zmq_msg_close(&link->received);
    hang_up(link, link->state == TRANSPORT_CONNECTED ? TRANSPORT_LINGER_MS : 0);
    if (link->context)
        context_release();
    sodium_memzero(&link->join, sizeof link->join);
    free(link);
}

void transport_link_redial(transport_link *link) {
    if (link->state != TRANSPORT_CONNECTED)
        return;
    hang_up(link, 0);
    link->state = TRANSPORT_CONNECTING;
    link->next_endpoint = link->endpoint_count;
    link->deadline_ms = clock_now_ms() + FIRST_PAUSE_MS;
}

transport_state transport_link_state(const transport_link *link) {
    return link->state;
}

uint64_t transport_link_generation(const transport_link *link) {
    return link->generation;
}

static const char *explanation(const transport_link *link) {
    switch (link->state) {
    case TRANSPORT_CONNECTED: return "it is connected but does not answer";
    case TRANSPORT_UNKNOWN_HOST:
        return "the host name does not resolve; the address in the join file is wrong for this machine "
               "(the coordinator's --advertise sets it)";
    case TRANSPORT_WRONG_SERVER:
        return link->stalled
                   ? "the address accepts connections but does not answer; the coordinator is frozen, "
                     "or the address is another program's"
                   : "what listens there does not hold the server key in the join file; the file is "
                     "another coordinator's, or the address is another program's";
    case TRANSPORT_KEY_REFUSED:
        return "it refused the key in the join file; if its keys were rotated, copy the new join file";
    case TRANSPORT_SERVER_FULL: return "it has no file descriptors for more connections; raise its limit";
    default:
        return "nothing accepts connections at that address; check that the coordinator is running, and its "
               "--listen and --advertise";
    }
}

drover_status transport_link_explain(const transport_link *link, drover_error *err) {
    char address[ADDRESS_TEXT_BYTES];
    address_format(&link->join.address, address);
    return error_set(err, link->state == TRANSPORT_KEY_REFUSED ? DROVER_ERROR_INPUT : DROVER_ERROR_NETWORK,
                     "cannot reach the coordinator at %s: %s", address, explanation(link));
}

drover_status transport_wait(transport_server *server, transport_link *const *links, size_t count,
                             struct pollfd *fds, size_t fd_count, int timeout_ms, drover_error *err) {
    assert(count <= TRANSPORT_MAX_WAIT_LINKS);
    void *sockets[TRANSPORT_MAX_WAIT_SOCKETS];
    bool readable[TRANSPORT_MAX_WAIT_SOCKETS];
    if (server)
        server_list_sockets(server, sockets + 2 * count);
    for (size_t i = 0; i < count; i++) {
        sockets[2 * i] = links[i]->dealer;
        sockets[2 * i + 1] = links[i]->monitor;
        int64_t left_ms = links[i]->deadline_ms - clock_now_ms();
        if (links[i]->state != TRANSPORT_CONNECTED && (timeout_ms < 0 || left_ms < timeout_ms))
            timeout_ms = left_ms > 0 ? (int)left_ms : 0;
    }
    TRY(socket_poll(sockets, readable, 2 * count + (server ? 2 : 0), fds, fd_count, timeout_ms, err));
    if (server && readable[2 * count + 1])
        server_answer_handshakes(server);
    for (size_t i = 0; i < count; i++) {
        if (readable[2 * i + 1])
            read_events(links[i]);
        TRY(advance(links[i], err));
    }
    return DROVER_OK;
}

drover_status transport_link_wait(transport_link *link, struct pollfd *fds, size_t fd_count, int timeout_ms,
                                  drover_error *err) {
    return transport_wait(NULL, &link, 1, fds, fd_count, timeout_ms, err);
}

bool transport_link_receive(transport_link *link, transport_message *message) {
    while (link->dealer && socket_receive_frame(link->dealer, &link->received)) {
        if (socket_drop_rest(link->dealer, &link->received))
            continue;
        *message =
            (transport_message){.data = zmq_msg_data(&link->received), .size = zmq_msg_size(&link->received)};
        return true;
    }
    return false;
}

transport_send_result transport_link_send(transport_link *link, const void *data, size_t size) {
    if (size > TRANSPORT_MAX_MESSAGE_BYTES)
        return TRANSPORT_TOO_LARGE;
    if (link->state != TRANSPORT_CONNECTED)
        return TRANSPORT_NO_PEER;
    return socket_send_frame(link->dealer, data, size, 0);
}
