#include <string.h>
#include <sys/socket.h>

#include "tests/support/test.h"
#include "worker/executor/channel.h"
#include "worker/executor/mailbox.h"

TEST(a_channel_carries_more_than_its_socket_holds_and_notices_the_end) {
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    channel near = {.fd = ends[0]}, far = {.fd = ends[1]};
    static char text[3 << 20];
    memset(text, 'x', sizeof text - 1);
    channel_send(&near, CHANNEL_MESSAGE(LOG, .log = text));
    channel_send(&near, CHANNEL_MESSAGE(STOP, .stop = true));
    ck_assert(channel_read(&far) && !channel_next(&far));
    do
        channel_write(&near);
    while (channel_read(&far));
    ck_assert_int_eq(strcmp(channel_next(&far)->log, text), 0);
    ck_assert(channel_next(&far)->stop && !channel_next(&far) && !far.broken);
    channel_close(&near);
    ck_assert(!channel_wait(&far, -1) && far.broken);
    channel_close(&far);
}

static mailbox mail;

static void post(uint64_t from, uint64_t step, uint64_t offset, uint64_t total, const char *text) {
    Drover__Relay piece = DROVER__RELAY__INIT;
    piece.from = from;
    piece.step = step;
    piece.offset = offset;
    piece.total = total;
    piece.payload = (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
    mailbox_add(&mail, &piece);
}

static void expect_letter(uint64_t from, const char *text) {
    job_message message;
    ck_assert(mailbox_take(&mail, &message));
    ck_assert(message.from == from && message.size == strlen(text) &&
              memcmp(message.data, text, message.size) == 0);
}

TEST(pieces_from_several_senders_are_put_together) {
    post(1, 1, 0, 4, "ab");
    post(2, 1, 0, 4, "wx");
    post(2, 1, 2, 4, "yz");
    post(3, 1, 0, 0, "");
    expect_letter(2, "wxyz");
    post(1, 1, 2, 4, "cd");
    expect_letter(1, "abcd");
    expect_letter(3, "");
    mailbox_free(&mail);
}

TEST(a_message_that_lost_or_mixed_pieces_never_arrives) {
    post(1, 1, 0, 6, "ab");
    post(1, 1, 4, 6, "ef");
    post(1, 2, 0, 4, "ab");
    post(1, 3, 2, 4, "cd");
    post(1, 4, 0, 2, "too long");
    post(1, 5, 0, UINT64_MAX, "huge");
    ck_assert_uint_eq(mail.count, 0);
    post(1, 6, 0, 2, "ok");
    expect_letter(1, "ok");
    mailbox_free(&mail);
}
