/* Messages between a worker and its executor, over a stream socket: a four-byte length, then the message.
 *
 * Nothing here blocks but channel_wait and channel_drain, which only the executor calls. Start from
 * {.fd = ...}; the channel owns the descriptor. */
#ifndef DROVER_WORKER_EXECUTOR_CHANNEL_H
#define DROVER_WORKER_EXECUTOR_CHANNEL_H

#include "proto/codec.h"
#include "proto/schemas/executor.pb-c.h"

/* Where an executor finds its end. */
#define CHANNEL_EXECUTOR_FD 3

typedef struct {
    int fd;
    bool broken; /* the other end has gone or sent nonsense, or memory ran out */
    buffer in, out;
    size_t in_used, out_used;
    arena memory;
} channel;

void channel_close(channel *link);

/* A message of one kind: CHANNEL_MESSAGE(STOP, .stop = true). */
#define CHANNEL_MESSAGE(KIND, ...)                                                                           \
    (&(Drover__ExecutorMessage){.base = PROTOBUF_C_MESSAGE_INIT(&drover__executor_message__descriptor),      \
                                .body_case = DROVER__EXECUTOR_MESSAGE__BODY_##KIND,                          \
                                __VA_ARGS__})

/* Queues the message and writes what the socket takes. */
void channel_send(channel *link, const Drover__ExecutorMessage *message);
void channel_write(channel *link);
size_t channel_backlog(const channel *link);
/* Blocks until all is written. */
void channel_drain(channel *link);

/* Takes in what has arrived. Returns whether there was anything. */
bool channel_read(channel *link);
/* The same, after waiting for bytes, a signal or the time-out (negative: none). */
bool channel_wait(channel *link, int timeout_ms);
/* The next whole message that was taken in, lent until the next call, or NULL. */
Drover__ExecutorMessage *channel_next(channel *link);

#endif
