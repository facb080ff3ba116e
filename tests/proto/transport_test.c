#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/proto/loopback.h"
#include "tests/support/test.h"

static void turn(transport_server *server, transport_link *link) {
    if (server)
        ASSERT_OK(transport_server_wait(server, NULL, 0, 1, &test_err));
    ASSERT_OK(transport_link_wait(link, NULL, 0, 1, &test_err));
}

/* Dials, and returns once the attempt has succeeded or failed. */
static transport_link *dial(transport_server *server, const join_file *join) {
    transport_link *link;
    ASSERT_OK(transport_link_open(join, &link, &test_err));
    while (transport_link_state(link) == TRANSPORT_CONNECTING)
        turn(server, link);
    return link;
}

static transport_message deliver(transport_server *server, transport_link *link, const void *data,
                                 size_t size) {
    transport_message message;
    ck_assert_int_eq(transport_link_send(link, data, size), TRANSPORT_SENT);
    while (!transport_server_receive(server, &message))
        turn(server, link);
    ck_assert_uint_eq(message.size, size);
    ck_assert_int_eq(memcmp(message.data, data, size), 0);
    return message;
}

static void expect_failure(transport_server *server, const join_file *join, transport_state state,
                           const char *why) {
    transport_link *link = dial(server, join);
    ck_assert_int_eq(transport_link_state(link), state);
    ck_assert_int_eq(transport_link_send(link, "x", 1), TRANSPORT_NO_PEER);
    ck_assert_int_ne(transport_link_explain(link, &test_err), DROVER_OK);
    ASSERT_CONTAINS(test_err.message, why);
    transport_link_close(link);
}

TEST(messages_go_both_ways_by_host_name_and_carry_the_role) {
    loopback rig = loopback_open();
    strcpy(rig.join.address.host, "localhost");
    transport_link *link = dial(rig.server, &rig.join);
    transport_message message = deliver(rig.server, link, "ping", 4);
    ck_assert_int_eq(message.role, KEY_ROLE_WORKER);
    ck_assert_int_eq(transport_server_send(rig.server, &message.peer, "pong", 4), TRANSPORT_SENT);
    while (!transport_link_receive(link, &message))
        turn(rig.server, link);
    ck_assert_mem_eq(message.data, "pong", 4);
    ck_assert_int_eq(transport_server_send(rig.server, &(transport_peer){{1}}, "x", 1), TRANSPORT_NO_PEER);
    transport_link_close(link);
    transport_server_close(rig.server);
}

TEST(each_way_of_failing_to_connect_is_told_apart) {
    loopback rig = loopback_open();
    join_file stranger = rig.join, misled = rig.join;
    ASSERT_OK(key_pair_generate(&stranger.keys, &test_err));
    misled.server_key = stranger.keys.public_key;
    expect_failure(rig.server, &stranger, TRANSPORT_KEY_REFUSED, "refused the key");
    expect_failure(rig.server, &misled, TRANSPORT_WRONG_SERVER, "does not hold the server key");
    transport_server_close(rig.server);
    expect_failure(NULL, &rig.join, TRANSPORT_UNREACHABLE, "nothing accepts connections");
}

TEST(a_revoked_key_loses_its_role_on_an_open_connection) {
    loopback rig = loopback_open();
    transport_link *link = dial(rig.server, &rig.join);
    transport_server_allow(rig.server, NULL, 0);
    ck_assert_int_eq(deliver(rig.server, link, "x", 1).role, KEY_ROLE_NONE);
    transport_link_close(link);
    transport_server_close(rig.server);
}

TEST(the_largest_message_arrives_and_a_larger_one_is_not_sent) {
    loopback rig = loopback_open();
    transport_link *link = dial(rig.server, &rig.join);
    char *data = calloc(TRANSPORT_MAX_MESSAGE_BYTES + 1, 1);
    ck_assert_int_eq(transport_link_send(link, data, TRANSPORT_MAX_MESSAGE_BYTES + 1), TRANSPORT_TOO_LARGE);
    deliver(rig.server, link, data, TRANSPORT_MAX_MESSAGE_BYTES);
    free(data);
    transport_link_close(link);
    transport_server_close(rig.server);
}

TEST(a_link_outlives_its_server_as_a_new_peer_with_nothing_queued) {
    loopback rig = loopback_open();
    transport_link *link = dial(rig.server, &rig.join);
    transport_peer before = deliver(rig.server, link, "first", 5).peer;
    loopback_restart(&rig);
    transport_link_send(link, "stale", 5);
    while (transport_link_generation(link) == 1)
        turn(rig.server, link);
    transport_peer after = deliver(rig.server, link, "fresh", 5).peer;
    ck_assert_mem_ne(before.bytes, after.bytes, sizeof after.bytes);
    transport_link_close(link);
    transport_server_close(rig.server);
}

TEST(a_peer_that_does_not_read_makes_sends_fail_openly) {
    loopback rig = loopback_open();
    transport_link *link = dial(rig.server, &rig.join);
    transport_message message = deliver(rig.server, link, "x", 1);
    static char data[4096];
    size_t sent = 0, received = 0;
    while (transport_server_send(rig.server, &message.peer, data, sizeof data) == TRANSPORT_SENT)
        sent++;
    ck_assert_uint_gt(sent, 0);
    /* Every message that was accepted arrives, or this never ends. */
    while (received < sent)
        if (transport_link_receive(link, &message))
            received++;
        else
            turn(rig.server, link);
    transport_link_close(link);
    transport_server_close(rig.server);
}

TEST(a_server_short_of_descriptors_turns_connections_away) {
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){200, 200}), 0);
    loopback rig = loopback_open();
    int fd;
    while ((fd = open("/dev/null", O_RDONLY)) < 150)
        ck_assert_int_ge(fd, 0);
    expect_failure(rig.server, &rig.join, TRANSPORT_SERVER_FULL, "no file descriptors");
    transport_server_close(rig.server);
}

TEST(a_taken_port_is_an_error) {
    loopback rig = loopback_open();
    transport_server *second;
    ASSERT_ERROR(transport_server_open(&rig.join.address, &rig.keys, &second, &test_err),
                 DROVER_ERROR_NETWORK, "cannot listen on 127.0.0.1:");
    transport_server_close(rig.server);
}
