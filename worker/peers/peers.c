#include "worker/peers/peers.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"
#include "worker/peers/lending.h"

/* The post waits this long for a new link, and then takes the relay meanwhile. */
#define DIAL_WAIT_MS 300
/* A link that stalled is rested, for twice as long each time: one that connects yet carries nothing would
 * otherwise cost its patience again and again. */
#define FIRST_REST_MS 4000
#define LONGEST_REST_MS 256000
/* So that a flood cannot keep the agent from its deadlines. */
#define MESSAGES_PER_TURN 64

typedef struct {
    peer_card peer;
    transport_link *link; /* NULL while it rests */
    int64_t dialled_ms, resting_until_ms, rest_ms;
    uint64_t generation, connection; /* the link's number for its last connection, and ours */
    bool complained;
} peer_link;

struct peer_set {
    peers_options options;
    key_pair keys;
    peer_card card;
    Drover__Peer message; /* of the card */
    transport_server *listener;
    peer_link links[PEERS_MAX_LINKS];
    size_t link_count;
    uint64_t connections;
    post *post;
    lending loans;
    buffer packed;
};

/* ---- Links ---- */

static peer_link *find_link(peer_set *self, const curve_key *key) {
    for (size_t i = 0; i < self->link_count; i++)
        if (key_equal(&self->links[i].peer.key, key))
            return &self->links[i];
    return NULL;
}

static void complain(const peer_set *self, peer_link *way, const char *trouble) {
    char address[ADDRESS_TEXT_BYTES];
    if (way->complained)
        return;
    way->complained = true;
    join_file join = peer_join(&way->peer, &self->keys, self->options.coordinator);
    address_format(&join.address, address);
    log_info("the link to %s at %s %s; using the coordinator's relay", way->peer.name, address, trouble);
}

static void rest(peer_link *way) {
    if (way->link)
        transport_link_redial(way->link); /* which drops what it has queued */
    transport_link_close(way->link);
    way->link = NULL;
    way->generation = 0;
    way->resting_until_ms = clock_now_ms() + way->rest_ms;
    way->rest_ms = way->rest_ms < LONGEST_REST_MS ? 2 * way->rest_ms : LONGEST_REST_MS;
}

static uint64_t find_connection(void *user, const peer_card *peer) {
    peer_set *self = user;
    int64_t now_ms = clock_now_ms();
    peer_link *way = find_link(self, &peer->key);
    if (!way && self->listener && self->link_count < PEERS_MAX_LINKS) {
        way = &self->links[self->link_count++];
        *way = (peer_link){.peer = *peer, .dialled_ms = now_ms, .rest_ms = FIRST_REST_MS};
    }
    if (way && !way->link && now_ms >= way->resting_until_ms) {
        drover_error ignored;
        join_file join = peer_join(peer, &self->keys, self->options.coordinator);
        if (transport_link_open(&join, &way->link, &ignored) != DROVER_OK)
            rest(way);
    }
    if (!way || !way->link)
        return POST_NO_LINK;
    if (transport_link_state(way->link) != TRANSPORT_CONNECTED) {
        if (now_ms - way->dialled_ms > POST_LINK_PATIENCE_MS)
            complain(self, way, "does not connect");
        return now_ms - way->dialled_ms < DIAL_WAIT_MS ? POST_DIALLING : POST_NO_LINK;
    }
    if (way->generation != transport_link_generation(way->link)) {
        way->generation = transport_link_generation(way->link);
        way->connection = ++self->connections;
        if (way->complained)
            log_info("the link to %s is back", way->peer.name);
        way->complained = false;
    }
    return way->connection;
}

static void note_stall(void *user, const peer_card *peer) {
    peer_link *way = find_link(user, &peer->key);
    if (way && way->link) {
        complain(user, way, "has gone silent");
        rest(way);
    }
}

size_t peers_links(const peer_set *self, transport_link *links[PEERS_MAX_LINKS]) {
    size_t count = 0;
    for (size_t i = 0; i < self->link_count; i++)
        if (self->links[i].link)
            links[count++] = self->links[i].link;
    return count;
}

/* ---- Sending ---- */

static bool pack(peer_set *self, Drover__Envelope *message) {
    message->version = DROVER__PROTOCOL__PROTOCOL_VERSION;
    if (self->packed.failed)
        buffer_free(&self->packed);
    buffer_resize(&self->packed, 0);
    codec_pack(&message->base, &self->packed);
    return !self->packed.failed;
}

static bool answer(void *user, const transport_peer *connection, Drover__Envelope *message) {
    peer_set *self = user;
    return pack(self, message) && transport_server_send(self->listener, connection, self->packed.data,
                                                        self->packed.size) != TRANSPORT_NO_PEER;
}

static void send_piece(void *user, const post_way *way, const Drover__Relay *piece) {
    peer_set *self = user;
    Drover__Envelope message = DROVER__ENVELOPE__INIT;
    message.body_case = DROVER__ENVELOPE__BODY_RELAY;
    message.relay = (Drover__Relay *)piece;
    const peer_link *dialled = way->kind == POST_DIALLED ? find_link(self, &way->key) : NULL;
    if (way->kind == POST_RELAY)
        self->options.relay(self->options.context, piece);
    else if (way->kind == POST_ACCEPTED)
        answer(self, &way->connection, &message);
    else if (dialled && dialled->link && pack(self, &message))
        transport_link_send(dialled->link, self->packed.data, self->packed.size);
}

int64_t peers_advance(peer_set *self) {
    for (size_t i = self->link_count; i-- > 0;) {
        if (!post_knows(self->post, &self->links[i].peer.key)) {
            rest(&self->links[i]);
            self->links[i] = self->links[--self->link_count];
        }
    }
    int64_t post_ms = post_advance(self->post, clock_now_ms());
    int64_t loans_ms = lending_advance(&self->loans, clock_now_ms());
    return post_ms < loans_ms ? post_ms : loans_ms;
}

/* ---- Receiving ---- */

static bool admits(void *user, const curve_key *key) {
    const peer_set *self = user;
    return post_knows(self->post, key) || lending_knows(&self->loans, key);
}

bool peers_take(peer_set *self, const Drover__Envelope *message) {
    if (message->body_case == DROVER__ENVELOPE__BODY_RELAY)
        post_take(self->post, &(post_way){.kind = POST_RELAY}, message->relay, clock_now_ms());
    else if (message->body_case == DROVER__ENVELOPE__BODY_PASS)
        lending_add_pass(&self->loans, message->pass, clock_now_ms());
    else
        return false;
    return true;
}

/* The post and the lending each check the key, against the team and against the blob. */
static void take_frame(peer_set *self, const post_way *way, const transport_message *frame) {
    arena memory = {0};
    drover_error ignored;
    const Drover__Envelope *message =
        codec_unpack(&drover__envelope__descriptor, frame->data, frame->size, &memory, &ignored);
    if (message && message->body_case == DROVER__ENVELOPE__BODY_RELAY)
        post_take(self->post, way, message->relay, clock_now_ms());
    else if (message && message->body_case == DROVER__ENVELOPE__BODY_BLOB_GET && way->kind == POST_ACCEPTED)
        lending_take(&self->loans, frame, message, clock_now_ms());
    arena_free(&memory);
}

void peers_receive(peer_set *self) {
    transport_message frame;
    for (int i = 0;
         self->listener && i < MESSAGES_PER_TURN && transport_server_receive(self->listener, &frame); i++)
        if (frame.role == KEY_ROLE_WORKER)
            take_frame(self, &(post_way){POST_ACCEPTED, frame.key, frame.peer}, &frame);
    for (peer_link *way = self->links; way < self->links + self->link_count; way++)
        for (int i = 0; way->link && i < MESSAGES_PER_TURN && transport_link_receive(way->link, &frame); i++)
            take_frame(self, &(post_way){POST_DIALLED, .key = way->peer.key}, &frame);
}

/* ---- Starting and ending ---- */

static drover_status start_listening(peer_set *self, drover_error *err) {
    net_address listen = *self->options.listen;
    if (!address_is_wildcard(&listen)) {
        TRY(address_make_numeric(&listen, err));
        if (strlen(listen.host) >= sizeof self->card.host || strchr(listen.host, '%'))
            return error_input(err, "other workers cannot dial the link-local address %s", listen.host);
        memcpy(self->card.host, listen.host, strlen(listen.host));
    }
    TRY(key_pair_generate(&self->keys, err));
    TRY(transport_server_open_for_peers(&listen, &self->keys, admits, self, &self->listener, err));
    self->card.key = self->keys.public_key;
    self->card.port = transport_server_port(self->listener);
    self->message = peer_write(&self->card);
    return DROVER_OK;
}

drover_status peers_open(const peers_options *options, peer_set **opened, drover_error *err) {
    peer_set *self = *opened = calloc(1, sizeof *self);
    if (!self || !(self->post = post_create(&(post_carrier){find_connection, note_stall, send_piece, self})))
        return error_memory(err);
    self->options = *options;
    self->loans = (lending){options->store, answer, .user = self};
    if (options->listen && start_listening(self, err) != DROVER_OK)
        return error_wrap(err, "--peer-listen");
    return DROVER_OK;
}

void peers_close(peer_set *self) {
    if (!self)
        return;
    for (size_t i = 0; i < self->link_count; i++)
        rest(&self->links[i]);
    transport_server_close(self->listener);
    post_destroy(self->post);
    lending_free(&self->loans);
    buffer_free(&self->packed);
    free(self);
}

post *peers_post(peer_set *self) {
    return self->post;
}

const Drover__Peer *peers_self(const peer_set *self) {
    return self->listener ? &self->message : NULL;
}

const key_pair *peers_keys(const peer_set *self) {
    return self->listener ? &self->keys : NULL;
}

transport_server *peers_listener(peer_set *self) {
    return self->listener;
}
