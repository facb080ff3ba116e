/* What a running job and its worker say to each other: progress, stopping, and a team's messages. */
#include <assert.h>
#include <string.h>

#include "common/clock.h"
#include "worker/executor/context.h"

#define PROGRESS_MS 100
#define LISTEN_MS 2
#define PIECE_BYTES ((size_t)256 << 10)

void executor_send(executor *host, const Drover__ExecutorMessage *message) {
    channel_send(&host->link, message);
    channel_drain(&host->link);
}

void job_flush_progress(job_context *job) {
    if (!job->progress_unsent || clock_now_ms() - job->progress_sent_ms < PROGRESS_MS)
        return;
    job->progress_unsent = false;
    job->progress_sent_ms = clock_now_ms();
    executor_send(job->host, CHANNEL_MESSAGE(PROGRESS, .progress = job->progress));
}

void job_progress(job_context *job, const Drover__Progress *progress) {
    drover_error ignored;
    arena_free(&job->progress_memory);
    job->progress = codec_clone(&progress->base, &job->progress_memory, &ignored);
    job->progress_unsent = job->progress != NULL;
    job_flush_progress(job);
}

static mailbox *mailbox_for(job_context *job, uint64_t from) {
    for (size_t i = 0; i < job->assignment->n_members; i++)
        if (job->assignment->members[i] == from)
            return &job->replies;
    return &job->mail;
}

/* Returns whether there were any. */
static bool take_messages(job_context *job) {
    bool any = false;
    for (const Drover__ExecutorMessage *message; (message = channel_next(&job->host->link)); any = true) {
        if (message->body_case == DROVER__EXECUTOR_MESSAGE__BODY_STOP) {
            job->stopping = true;
        } else if (message->body_case == DROVER__EXECUTOR_MESSAGE__BODY_RELEASED) {
            job->released = true;
        } else if (message->body_case == DROVER__EXECUTOR_MESSAGE__BODY_MAIL) {
            const Drover__Mail *mail = message->mail;
            mailbox_add(mailbox_for(job, mail->from), mail->from, mail->data.data, mail->data.len,
                        clock_now_ms());
        } else if (message->body_case == DROVER__EXECUTOR_MESSAGE__BODY_TEAM) {
            buffer_free(&job->helpers);
            if (message->team->n_helpers > 0)
                buffer_append(&job->helpers, message->team->helpers,
                              message->team->n_helpers * sizeof(uint64_t));
        }
    }
    return any;
}

void job_listen(job_context *job, int timeout_ms) {
    channel *link = &job->host->link;
    bool had_some = take_messages(job);
    for (bool more = channel_wait(link, had_some ? 0 : timeout_ms); more; more = channel_read(link))
        take_messages(job);
    job->stopping |= link->broken || job->mail.failed || *job->host->signalled;
    job->listened_ms = clock_now_ms();
    job_send_checkpoint(job, false);
    job_flush_progress(job);
}

bool job_stopping(job_context *job) {
    if (clock_now_ms() - job->listened_ms >= LISTEN_MS)
        job_listen(job, 0);
    return job->stopping || *job->host->signalled;
}

uint64_t job_attempt(const job_context *job) {
    return job->assignment->attempt;
}

uint64_t job_leader(const job_context *job) {
    return job->assignment->leader;
}

const uint64_t *job_helpers(job_context *job, size_t *count) {
    job_listen(job, 0);
    *count = BUFFER_COUNT(&job->helpers, uint64_t);
    return BUFFER_ITEMS(&job->helpers, uint64_t);
}

drover_status job_send(job_context *job, const uint64_t *to, size_t to_count, const job_message *message,
                       drover_error *err) {
    struct {
        letter_head frame;
        uint8_t own[JOB_MESSAGE_HEAD_BYTES];
    } head = {{message->head_size + message->size, message->step, message->micro_batch}, {0}};
    assert(message->head_size <= sizeof head.own);
    if (message->head_size)
        memcpy(head.own, message->head, message->head_size);
    Drover__Mail piece = DROVER__MAIL__INIT;
    piece.to = (uint64_t *)to;
    piece.n_to = to_count;
    piece.head = (ProtobufCBinaryData){sizeof head.frame + message->head_size, (uint8_t *)&head};
    for (size_t sent = 0; to_count > 0 && (piece.head.len > 0 || sent < message->size);
         sent += piece.data.len) {
        size_t left = message->size - sent;
        piece.data.len = left < PIECE_BYTES ? left : PIECE_BYTES;
        piece.data.data = left > 0 ? (uint8_t *)message->data + sent : NULL;
        executor_send(job->host, CHANNEL_MESSAGE(MAIL, .mail = &piece));
        piece.head.len = 0;
    }
    return job->host->link.broken ? error_set(err, DROVER_ERROR_INTERRUPTED, "the worker has gone")
                                  : DROVER_OK;
}

bool job_receive_if(job_context *job, job_message_filter *wanted, void *user, int timeout_ms,
                    job_message *message) {
    int64_t deadline_ms = clock_now_ms() + timeout_ms;
    for (bool listened = false; !mailbox_take(&job->mail, wanted, user, message); listened = true) {
        int64_t left_ms = deadline_ms - clock_now_ms();
        if (job->stopping || (listened && left_ms <= 0))
            return false;
        job_listen(job, left_ms > 0 ? (int)left_ms : 0);
    }
    return true;
}

int64_t job_heard_ms(const job_context *job, uint64_t from) {
    return mailbox_heard_ms(&job->mail, from);
}
