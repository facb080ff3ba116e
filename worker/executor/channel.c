#include "worker/executor/channel.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define READ_BYTES ((size_t)256 << 10)

void channel_close(channel *link) {
    if (link->fd >= 0)
        close(link->fd);
    buffer_free(&link->in);
    buffer_free(&link->out);
    arena_free(&link->memory);
    *link = (channel){.fd = -1};
}

/* Drops the used start of a queue, but only when that costs no more than using it did. */
static void compact(buffer *queue, size_t *used) {
    if (*used == 0 || *used < queue->size - *used)
        return;
    memmove(queue->data, queue->data + *used, queue->size - *used);
    buffer_resize(queue, queue->size - *used);
    *used = 0;
}

size_t channel_backlog(const channel *link) {
    return link->broken ? 0 : link->out.size - link->out_used;
}

void channel_write(channel *link) {
    while (channel_backlog(link) > 0) {
        ssize_t sent = send(link->fd, link->out.data + link->out_used, channel_backlog(link),
                            MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0) {
            link->broken = errno != EAGAIN && errno != EINTR;
            break;
        }
        link->out_used += (size_t)sent;
    }
    compact(&link->out, &link->out_used);
}

void channel_send(channel *link, const Drover__ExecutorMessage *message) {
    size_t start = link->out.size;
    uint32_t size = 0;
    buffer_append(&link->out, &size, sizeof size);
    codec_pack(&message->base, &link->out);
    if (link->out.failed) {
        link->broken = true;
        return;
    }
    size = (uint32_t)(link->out.size - start - sizeof size);
    memcpy(link->out.data + start, &size, sizeof size);
    channel_write(link);
}

void channel_drain(channel *link) {
    while (channel_backlog(link) > 0) {
        poll(&(struct pollfd){.fd = link->fd, .events = POLLOUT}, 1, -1);
        channel_write(link);
    }
}

static bool receive(channel *link, int flags) {
    compact(&link->in, &link->in_used);
    if (!buffer_reserve(&link->in, READ_BYTES)) {
        link->broken = true;
        return false;
    }
    ssize_t got = recv(link->fd, link->in.data + link->in.size, READ_BYTES, flags);
    if (got > 0)
        buffer_resize(&link->in, link->in.size + (size_t)got);
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        link->broken = true;
    return got > 0;
}

bool channel_read(channel *link) {
    return receive(link, MSG_DONTWAIT);
}

bool channel_wait(channel *link, int timeout_ms) {
    if (timeout_ms < 0)
        return receive(link, 0);
    if (timeout_ms > 0 && poll(&(struct pollfd){.fd = link->fd, .events = POLLIN}, 1, timeout_ms) <= 0)
        return false;
    return channel_read(link);
}

Drover__ExecutorMessage *channel_next(channel *link) {
    uint32_t size;
    size_t waiting = link->in.size - link->in_used;
    if (waiting < sizeof size)
        return NULL;
    const char *frame = link->in.data + link->in_used;
    memcpy(&size, frame, sizeof size);
    if (waiting - sizeof size < size)
        return NULL;
    link->in_used += sizeof size + size;
    arena_free(&link->memory);
    drover_error ignored;
    Drover__ExecutorMessage *message = codec_unpack(&drover__executor_message__descriptor,
                                                    frame + sizeof size, size, &link->memory, &ignored);
    link->broken |= !message;
    return message;
}
