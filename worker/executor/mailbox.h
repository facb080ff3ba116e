/* Puts a team's relayed messages together from their pieces, and queues them. A sender's pieces come in
 * order; a message that misses one, or for which there is no room, is dropped whole. Start from {0}. */
#ifndef DROVER_WORKER_EXECUTOR_MAILBOX_H
#define DROVER_WORKER_EXECUTOR_MAILBOX_H

#include "proto/schemas/wire.pb-c.h"
#include "worker/jobs/job.h"

#define MAILBOX_MAX_LETTERS 256
#define MAILBOX_MAX_BYTES ((uint64_t)2 << 30)

typedef struct {
    job_message message; /* `size` counts what has come so far */
    uint8_t *bytes;
    uint64_t total;
} letter;

typedef struct {
    letter letters[MAILBOX_MAX_LETTERS];
    size_t count;
    uint64_t bytes;
    uint8_t *lent;
} mailbox;

void mailbox_add(mailbox *mail, const Drover__Relay *piece);
/* The oldest whole message, whose data is lent until the next is taken. */
bool mailbox_take(mailbox *mail, job_message *message);
void mailbox_free(mailbox *mail);

#endif
