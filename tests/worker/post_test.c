/* Two workers' posts, with a link and a relay between them, in virtual time. */
#include "worker/peers/post.h"

#include <stdlib.h>

#include "common/random.h"
#include "proto/codec.h"
#include "tests/support/test.h"

enum { A = 1, B = 2, TICK_MS = 5, MOST_MS = 600000 };

typedef struct {
    int to;
    post_way way;
    Drover__Relay *piece;
    int64_t due_ms;
} packet;

typedef struct {
    int number;
    post *mail;
    peer_card card;
    uint64_t written, read;
} node;

static struct {
    node nodes[3]; /* by attempt */
    buffer packets;
    arena memory;
    random_stream random;
    int64_t now_ms;
    uint64_t connection;
    bool link_cut;
    uint32_t loss_percent, most_delay_ms, window;
    uint64_t linked_bytes, relayed_bytes, most_relayed_in_flight, stalls;
} net;

static uint64_t connection(void *user, const peer_card *peer) {
    (void)user, (void)peer;
    return net.connection;
}

static void stalled(void *user, const peer_card *peer) {
    (void)user, (void)peer;
    net.stalls++;
    net.connection = POST_NO_LINK;
}

static void carry(void *user, const post_way *way, const Drover__Relay *piece) {
    const node *from = user;
    *(way->kind == POST_RELAY ? &net.relayed_bytes : &net.linked_bytes) += piece->payload.len;
    if ((way->kind != POST_RELAY && net.link_cut) || random_below(&net.random, 100) < net.loss_percent)
        return;
    packet sent = {A + B - from->number,
                   {way->kind == POST_DIALLED    ? POST_ACCEPTED
                    : way->kind == POST_ACCEPTED ? POST_DIALLED
                                                 : POST_RELAY,
                    .key = from->card.key},
                   codec_clone(&piece->base, &net.memory, &test_err),
                   net.now_ms + (int64_t)random_below(&net.random, net.most_delay_ms + 1)};
    sent.piece->window = net.window;
    buffer_append(&net.packets, &sent, sizeof sent);
}

static void introduce(int member, int other) {
    Drover__Peer peer = peer_write(&net.nodes[other].card);
    Drover__Contact contact = DROVER__CONTACT__INIT, *contacts[] = {&contact};
    contact.attempt = (uint64_t)other;
    contact.peer = &peer;
    Drover__Team team = DROVER__TEAM__INIT;
    team.member = (uint64_t)member;
    team.contacts = contacts;
    team.n_contacts = other != 0;
    ck_assert(post_set_team(net.nodes[member].mail, &team, net.now_ms));
}

static void set_up(uint64_t seed) {
    net.random.key = seed;
    net.now_ms = 1000000;
    net.connection = 1;
    for (int i = A; i <= B; i++) {
        node *n = &net.nodes[i];
        *n = (node){i, post_create(&(post_carrier){connection, stalled, carry, n}),
                    .card = {{{(uint8_t)i}}, .port = 1}};
        ck_assert(post_open(n->mail, (uint64_t)i));
    }
    introduce(A, B);
    introduce(B, A);
}

static void tear_down(void) {
    post_destroy(net.nodes[A].mail);
    post_destroy(net.nodes[B].mail);
    buffer_free(&net.packets);
    arena_free(&net.memory);
}

static uint8_t byte_at(uint64_t offset) {
    return (uint8_t)(offset ^ offset >> 8 ^ offset >> 16);
}

static void write_bytes(node *from, uint64_t to, size_t size) {
    Drover__Mail mail = DROVER__MAIL__INIT;
    mail.to = &to;
    mail.n_to = 1;
    mail.data = (ProtobufCBinaryData){size, arena_alloc(&net.memory, size)};
    for (size_t i = 0; i < size; i++)
        mail.data.data[i] = byte_at(from->written++);
    ck_assert(post_write(from->mail, (uint64_t)from->number, &mail));
}

static void read_bytes(post *mail, node *to) {
    for (Drover__Mail piece = DROVER__MAIL__INIT; post_read(mail, (uint64_t)to->number, &piece);) {
        size_t same = 0;
        while (same < piece.data.len && piece.data.data[same] == byte_at(to->read + same))
            same++;
        ck_assert(same == piece.data.len && piece.from == (uint64_t)(A + B - to->number));
        to->read += same;
    }
}

static void tick(void) {
    net.now_ms += TICK_MS;
    size_t kept = 0;
    uint64_t in_flight = 0;
    BUFFER_EACH (packet, p, &net.packets) {
        in_flight += p->way.kind == POST_RELAY ? p->piece->payload.len : 0;
        if (p->due_ms > net.now_ms)
            BUFFER_ITEMS(&net.packets, packet)[kept++] = *p;
        else
            post_take(net.nodes[p->to].mail, &p->way, p->piece, net.now_ms);
    }
    buffer_resize(&net.packets, kept * sizeof(packet));
    net.most_relayed_in_flight =
        in_flight > net.most_relayed_in_flight ? in_flight : net.most_relayed_in_flight;
    for (int i = A; i <= B; i++) {
        read_bytes(net.nodes[i].mail, &net.nodes[i]);
        post_advance(net.nodes[i].mail, net.now_ms);
    }
}

/* Returns how long it took. */
static int64_t deliver_all(void) {
    int64_t start_ms = net.now_ms;
    while ((net.nodes[A].read < net.nodes[B].written || net.nodes[B].read < net.nodes[A].written) &&
           net.now_ms - start_ms < MOST_MS)
        tick();
    ck_assert(net.nodes[A].read == net.nodes[B].written && net.nodes[B].read == net.nodes[A].written);
    return net.now_ms - start_ms;
}

TEST_LOOP(streams_arrive_whole_through_losses_delays_and_links_that_come_and_go, 20) {
    set_up((uint64_t)_i);
    net.loss_percent = (uint32_t)_i;
    net.most_delay_ms = _i % 2 ? 40 : 0;
    net.window = 1 << 20;
    for (uint64_t turn = 2; turn < 60; turn++) {
        int from = A + (int)random_below(&net.random, 2);
        write_bytes(&net.nodes[from], (uint64_t)(A + B - from),
                    1 + random_below(&net.random, turn % 3 ? 100 : 70000));
        if (random_below(&net.random, 6) == 0)
            net.connection =
                (const uint64_t[]){POST_NO_LINK, POST_DIALLING, turn, turn}[random_below(&net.random, 4)];
        for (uint64_t ticks = random_below(&net.random, 100); ticks > 0; ticks--)
            tick();
    }
    net.connection = POST_NO_LINK;
    deliver_all();
    ck_assert_uint_gt(net.linked_bytes, 0);
    tear_down();
}

TEST(a_stream_takes_the_link_until_that_is_cut_and_again_once_it_is_back) {
    set_up(0);
    write_bytes(&net.nodes[A], B, 1 << 20);
    ck_assert_int_lt(deliver_all(), 100);
    ck_assert(net.linked_bytes == 1 << 20 && net.relayed_bytes == 0);
    uint32_t linked, relayed;
    post_count(net.nodes[A].mail, &linked, &relayed);
    ck_assert(linked == 1 && relayed == 0);

    net.link_cut = true;
    write_bytes(&net.nodes[A], B, 1000);
    ck_assert_int_le(deliver_all(), POST_LINK_PATIENCE_MS + 4 * TICK_MS);
    post_count(net.nodes[A].mail, &linked, &relayed);
    ck_assert(net.stalls == 1 && linked == 0 && relayed == 1);

    net.link_cut = false;
    net.connection = 2;
    net.relayed_bytes = 0;
    write_bytes(&net.nodes[A], B, 1000);
    deliver_all();
    ck_assert_uint_eq(net.relayed_bytes, 0);
    tear_down();
}

TEST(the_relay_holds_no_more_than_the_coordinator_grants) {
    set_up(0);
    net.connection = POST_NO_LINK;
    net.window = 100000;
    write_bytes(&net.nodes[A], B, 4 << 20);
    deliver_all();
    ck_assert(net.most_relayed_in_flight > net.window / 2 && net.most_relayed_in_flight <= net.window);
    ck_assert_uint_eq(net.relayed_bytes, 4 << 20);
    tear_down();
}

TEST(a_link_counts_only_with_the_key_that_the_team_gives_its_sender) {
    set_up(0);
    Drover__Relay piece = DROVER__RELAY__INIT;
    piece.from = A;
    piece.to = B;
    piece.payload = (ProtobufCBinaryData){1, (uint8_t[]){0}};
    Drover__Mail mail = DROVER__MAIL__INIT;
    post *b = net.nodes[B].mail;
    post_take(b, &(post_way){POST_ACCEPTED, .key = {{9}}}, &piece, net.now_ms);
    ck_assert(!post_read(b, B, &mail) && post_knows(b, &net.nodes[A].card.key));
    introduce(B, 0);
    post_take(b, &(post_way){POST_ACCEPTED, .key = net.nodes[A].card.key}, &piece, net.now_ms);
    ck_assert(!post_read(b, B, &mail) && !post_knows(b, &net.nodes[A].card.key));
    tear_down();
}

TEST(what_is_owed_to_a_member_that_has_left_is_dropped) {
    set_up(0);
    post_close(net.nodes[B].mail, B);
    write_bytes(&net.nodes[A], B, 1000);
    for (int i = 0; i < 2; i++) {
        introduce(A, 0);
        ck_assert_int_eq(post_advance(net.nodes[A].mail, net.now_ms) == INT64_MAX, i);
        net.now_ms += 10000;
    }
    tear_down();
}

TEST(two_attempts_of_one_worker_use_no_network) {
    set_up(0);
    ck_assert(post_open(net.nodes[A].mail, B));
    write_bytes(&net.nodes[A], B, 1000);
    write_bytes(&net.nodes[A], B, 500);
    post_advance(net.nodes[A].mail, net.now_ms);
    read_bytes(net.nodes[A].mail, &net.nodes[B]);
    ck_assert(net.nodes[B].read == 1500 && net.linked_bytes + net.relayed_bytes == 0);
    tear_down();
}
