/* What a running job and its worker say to each other: progress, stopping, and a team's messages. */
#include "common/clock.h"
#include "worker/executor/context.h"

#define PROGRESS_MS 100
#define LISTEN_MS 2
#define PIECE_BYTES ((size_t)1 << 20)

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

static void take_messages(job_context *job) {
    const Drover__ExecutorMessage *message;
    while ((message = channel_next(&job->host->link))) {
        if (message->body_case == DROVER__EXECUTOR_MESSAGE__BODY_STOP) {
            job->stopping = true;
        } else if (message->body_case == DROVER__EXECUTOR_MESSAGE__BODY_RELAY) {
            mailbox_add(&job->mail, message->relay);
        } else if (message->body_case == DROVER__EXECUTOR_MESSAGE__BODY_TEAM) {
            buffer_free(&job->helpers);
            if (message->team->n_helpers > 0)
                buffer_append(&job->helpers, message->team->helpers,
                              message->team->n_helpers * sizeof(uint64_t));
        }
    }
}

/* Takes in all that has come, waiting up to `timeout_ms` for the first of it. */
static void listen_to_worker(job_context *job, int timeout_ms) {
    channel *link = &job->host->link;
    take_messages(job);
    for (bool more = channel_wait(link, timeout_ms); more; more = channel_read(link))
        take_messages(job);
    job->stopping |= link->broken || *job->host->signalled;
    job->listened_ms = clock_now_ms();
    job_send_checkpoint(job, false);
    job_flush_progress(job);
}

bool job_stopping(job_context *job) {
    if (clock_now_ms() - job->listened_ms >= LISTEN_MS)
        listen_to_worker(job, 0);
    return job->stopping || *job->host->signalled;
}

uint64_t job_leader(const job_context *job) {
    return job->assignment->leader;
}

const uint64_t *job_helpers(job_context *job, size_t *count) {
    listen_to_worker(job, 0);
    *count = BUFFER_COUNT(&job->helpers, uint64_t);
    return BUFFER_ITEMS(&job->helpers, uint64_t);
}

drover_status job_send(job_context *job, const uint64_t *to, size_t to_count, const job_message *message,
                       drover_error *err) {
    Drover__Relay piece = DROVER__RELAY__INIT;
    piece.from = job->assignment->attempt;
    piece.to = (uint64_t *)to;
    piece.n_to = to_count;
    piece.step = message->step;
    piece.micro_batch = message->micro_batch;
    piece.total = message->size;
    do {
        size_t left = message->size - piece.offset;
        piece.payload.len = left < PIECE_BYTES ? left : PIECE_BYTES;
        piece.payload.data = left > 0 ? (uint8_t *)message->data + piece.offset : NULL;
        executor_send(job->host, CHANNEL_MESSAGE(RELAY, .relay = &piece));
        piece.offset += piece.payload.len;
    } while (piece.offset < piece.total);
    return job->host->link.broken ? error_set(err, DROVER_ERROR_INTERRUPTED, "the worker has gone")
                                  : DROVER_OK;
}

bool job_receive(job_context *job, int timeout_ms, job_message *message) {
    int64_t deadline_ms = clock_now_ms() + timeout_ms;
    listen_to_worker(job, 0);
    while (!mailbox_take(&job->mail, message)) {
        int64_t left_ms = deadline_ms - clock_now_ms();
        if (left_ms <= 0 || job->stopping)
            return false;
        listen_to_worker(job, (int)left_ms);
    }
    return true;
}
