/* Cuts the streams from a team's members into their messages, and queues those. Start from {0}. */
#ifndef DROVER_WORKER_EXECUTOR_MAILBOX_H
#define DROVER_WORKER_EXECUTOR_MAILBOX_H

#include "worker/jobs/job.h"

/* In a stream, each message follows one of these. Little-endian, as gradients are. */
typedef struct {
    uint64_t size, step, micro_batch;
} letter_head;

typedef struct {
    buffer senders; /* each with its unfinished message */
    buffer letters; /* job_message, oldest first, each owning its data */
    void *lent;
    bool failed; /* memory ran out, so a message is lost */
} mailbox;

void mailbox_add(mailbox *mail, uint64_t from, const void *data, size_t size, int64_t now_ms);
/* The oldest whole message that is wanted, whose data is lent until the next is taken. */
bool mailbox_take(mailbox *mail, job_message_filter *wanted, void *user, job_message *message);
/* When bytes from it were last added, or 0. */
int64_t mailbox_heard_ms(const mailbox *mail, uint64_t from);
void mailbox_free(mailbox *mail);

#endif
