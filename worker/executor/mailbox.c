#include "worker/executor/mailbox.h"

#include <stdlib.h>
#include <string.h>

static bool is_whole(const letter *item) {
    return item->message.size == item->total;
}

/* Returns its bytes, for the caller to free. */
static uint8_t *remove_letter(mailbox *mail, letter *item) {
    uint8_t *bytes = item->bytes;
    mail->bytes -= item->total;
    mail->count--;
    memmove(item, item + 1, (size_t)(mail->letters + mail->count - item) * sizeof *item);
    return bytes;
}

static letter *find_unfinished(mailbox *mail, uint64_t from) {
    for (size_t i = 0; i < mail->count; i++)
        if (mail->letters[i].message.from == from && !is_whole(&mail->letters[i]))
            return &mail->letters[i];
    return NULL;
}

static letter *begin_letter(mailbox *mail, const Drover__Relay *piece) {
    if (piece->offset != 0 || mail->count == MAILBOX_MAX_LETTERS ||
        piece->total > MAILBOX_MAX_BYTES - mail->bytes)
        return NULL;
    uint8_t *bytes = malloc(piece->total + 1);
    if (!bytes)
        return NULL;
    mail->bytes += piece->total;
    mail->letters[mail->count] = (letter){
        .message = {.from = piece->from,
                    .step = piece->step,
                    .micro_batch = piece->micro_batch,
                    .data = bytes},
        .bytes = bytes,
        .total = piece->total,
    };
    return &mail->letters[mail->count++];
}

void mailbox_add(mailbox *mail, const Drover__Relay *piece) {
    if (piece->offset > piece->total || piece->payload.len > piece->total - piece->offset)
        return;
    letter *item = find_unfinished(mail, piece->from);
    if (item && (item->message.size != piece->offset || item->total != piece->total ||
                 item->message.step != piece->step || item->message.micro_batch != piece->micro_batch)) {
        free(remove_letter(mail, item));
        item = NULL;
    }
    if (!item)
        item = begin_letter(mail, piece);
    if (item && piece->payload.len > 0) {
        memcpy(item->bytes + piece->offset, piece->payload.data, piece->payload.len);
        item->message.size += piece->payload.len;
    }
}

bool mailbox_take(mailbox *mail, job_message *message) {
    for (size_t i = 0; i < mail->count; i++) {
        if (is_whole(&mail->letters[i])) {
            *message = mail->letters[i].message;
            free(mail->lent);
            mail->lent = remove_letter(mail, &mail->letters[i]);
            return true;
        }
    }
    return false;
}

void mailbox_free(mailbox *mail) {
    while (mail->count > 0)
        free(mail->letters[--mail->count].bytes);
    free(mail->lent);
    mail->lent = NULL;
    mail->bytes = 0;
}
