#include "worker/executor/mailbox.h"

#include <stdlib.h>
#include <string.h>

/* A longer message's memory grows as its bytes come, so that a head alone claims little. */
#define FIRST_ROOM_BYTES ((size_t)16 << 20)

typedef struct {
    uint64_t from;
    int64_t heard_ms;
    letter_head head;
    uint8_t *body; /* NULL until the head is whole */
    size_t room;
    size_t filled; /* of the head, and then of the body */
} sender;

static sender *find_sender(const mailbox *mail, uint64_t from) {
    for (size_t i = 0; i < BUFFER_COUNT(&mail->senders, sender); i++)
        if (BUFFER_ITEMS(&mail->senders, sender)[i].from == from)
            return &BUFFER_ITEMS(&mail->senders, sender)[i];
    return NULL;
}

static bool make_room(sender *s, size_t room) {
    room = room < s->head.size ? room : s->head.size;
    uint8_t *body = realloc(s->body, room + 1);
    if (body) {
        s->body = body;
        s->room = room;
    }
    return body != NULL;
}

/* Returns how many of the bytes it took. */
static size_t fill(sender *s, const uint8_t *data, size_t size) {
    size_t missing = (s->body ? s->room : sizeof s->head) - s->filled;
    size_t taken = size < missing ? size : missing;
    memcpy((s->body ? s->body : (uint8_t *)&s->head) + s->filled, data, taken);
    s->filled += taken;
    return taken;
}

/* Goes on to the body once the head is whole, and to the next head once the body is. */
static bool advance(mailbox *mail, sender *s) {
    if (!s->body && s->filled == sizeof s->head) {
        s->filled = 0;
        if (!make_room(s, FIRST_ROOM_BYTES))
            return false;
    }
    if (!s->body || s->filled < s->room)
        return true;
    if (s->filled < s->head.size)
        return make_room(s, 2 * s->room);
    job_message *letter = BUFFER_PUSH(&mail->letters, job_message);
    if (!letter)
        return false;
    *letter = (job_message){.from = s->from,
                            .step = s->head.step,
                            .micro_batch = (uint32_t)s->head.micro_batch,
                            .data = s->body,
                            .size = s->filled};
    s->body = NULL;
    s->filled = 0;
    return true;
}

void mailbox_add(mailbox *mail, uint64_t from, const void *data, size_t size, int64_t now_ms) {
    sender *s = find_sender(mail, from);
    if (!s && !(s = BUFFER_PUSH(&mail->senders, sender))) {
        mail->failed = true;
        return;
    }
    s->from = from;
    s->heard_ms = now_ms;
    for (size_t at = 0; at < size && !mail->failed;) {
        at += fill(s, (const uint8_t *)data + at, size - at);
        mail->failed = !advance(mail, s);
    }
}

bool mailbox_take(mailbox *mail, job_message_filter *wanted, void *user, job_message *message) {
    job_message *letters = BUFFER_ITEMS(&mail->letters, job_message);
    for (size_t i = 0, count = BUFFER_COUNT(&mail->letters, job_message); i < count; i++) {
        if (wanted && !wanted(user, &letters[i]))
            continue;
        *message = letters[i];
        free(mail->lent);
        mail->lent = (void *)message->data;
        memmove(letters + i, letters + i + 1, (count - i - 1) * sizeof *letters);
        buffer_resize(&mail->letters, mail->letters.size - sizeof *letters);
        return true;
    }
    return false;
}

int64_t mailbox_heard_ms(const mailbox *mail, uint64_t from) {
    const sender *s = find_sender(mail, from);
    return s ? s->heard_ms : 0;
}

void mailbox_free(mailbox *mail) {
    for (size_t i = 0; i < BUFFER_COUNT(&mail->senders, sender); i++)
        free(BUFFER_ITEMS(&mail->senders, sender)[i].body);
    for (size_t i = 0; i < BUFFER_COUNT(&mail->letters, job_message); i++)
        free((void *)BUFFER_ITEMS(&mail->letters, job_message)[i].data);
    buffer_free(&mail->senders);
    buffer_free(&mail->letters);
    free(mail->lent);
    *mail = (mailbox){0};
}
