#include <string.h>
#include <sys/socket.h>

#include "tests/support/fault.h"
#include "tests/support/test.h"
#include "worker/executor/channel.h"
#include "worker/executor/context.h"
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

static void write_letter(buffer *stream, uint32_t tag, const char *text) {
    buffer_append(stream, &(letter_head){strlen(text), 7, tag}, sizeof(letter_head));
    buffer_append_text(stream, text);
}

static void expect_letter(uint64_t from, uint32_t tag, const char *text) {
    job_message message;
    ck_assert(mailbox_take(&mail, job_message_is_from, &from, &message));
    ck_assert(message.from == from && message.step == 7 && message.micro_batch == tag);
    ck_assert(message.size == strlen(text) && memcmp(message.data, text, message.size) == 0);
}

TEST_LOOP(streams_become_messages_wherever_they_are_cut, 40) {
    buffer stream = {0};
    write_letter(&stream, 1, "abcd");
    write_letter(&stream, 2, "");
    write_letter(&stream, 3, "wxyz");
    size_t piece = (size_t)_i + 1;
    for (size_t at = 0; at < stream.size; at += piece)
        for (uint64_t from = 1; from <= 2; from++)
            mailbox_add(&mail, from, stream.data + at, stream.size - at < piece ? stream.size - at : piece,
                        5);
    for (uint64_t from = 2; from >= 1; from--) {
        expect_letter(from, 1, "abcd");
        expect_letter(from, 2, "");
        expect_letter(from, 3, "wxyz");
    }
    ck_assert(!mailbox_take(&mail, NULL, NULL, &(job_message){0}) && !mail.failed);
    mailbox_free(&mail);
    buffer_free(&stream);
}

TEST(a_long_message_grows_as_it_comes) {
    enum { PIECES = 40 };
    static uint8_t piece[1 << 20];
    mailbox_add(&mail, 1, &(letter_head){.size = PIECES * sizeof piece}, sizeof(letter_head), 5);
    for (piece[0] = 0; piece[0] < PIECES; piece[0]++)
        mailbox_add(&mail, 1, piece, sizeof piece, 5);
    job_message message;
    ck_assert(mailbox_take(&mail, NULL, NULL, &message) && message.size == PIECES * sizeof piece);
    for (size_t i = 0; i < PIECES; i++)
        ck_assert_uint_eq(((const uint8_t *)message.data)[i * sizeof piece], i);
    mailbox_free(&mail);
}

TEST(part_of_a_message_shows_that_its_sender_lives_and_one_that_cannot_fit_fails_the_mailbox) {
    mailbox_add(&mail, 1, &(letter_head){.size = 10}, sizeof(letter_head), 5);
    ck_assert(!mailbox_take(&mail, NULL, NULL, &(job_message){0}));
    ck_assert(mailbox_heard_ms(&mail, 1) == 5 && mailbox_heard_ms(&mail, 2) == 0 && !mail.failed);
    fault_arm(FAULT_ALLOCATION, 0);
    mailbox_add(&mail, 2, &(letter_head){.size = 10}, sizeof(letter_head), 6);
    ck_assert(fault_disarm() && mail.failed);
    mailbox_free(&mail);
}

TEST(a_result_says_that_it_lacks_notes_and_is_refused_if_no_frame_could_hold_it) {
    Drover__Assignment assignment = DROVER__ASSIGNMENT__INIT;
    assignment.job = &(Drover__Job)DROVER__JOB__INIT;
    static executor host;
    job_context job = {.host = &host, .assignment = &assignment};
    Drover__Result *result;
    for (int i = 0; i < 100; i++)
        job_note(&job, "note %d", i);
    ASSERT_OK(job_make_result(&job, &result, &test_err));
    ASSERT_CONTAINS(result->notes[result->n_notes - 1], "are left out");
    const Drover__Blob *blob = codec_new_blob(&job.memory, &(hash256){{0}}, 0);
    for (int i = 0; i < 17000; i++)
        ASSERT_OK(job_add_blob(&job, arena_printf(&job.memory, "%1000d", i), blob, &test_err));
    ASSERT_ERROR(job_make_result(&job, &result, &test_err), DROVER_ERROR_FAILED, "17000 files");
    job_free(&job);
}
