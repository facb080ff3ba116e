#include "proto/blobs/client.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "proto/schemas/wire.pb-c.h"
#include "proto/transport/transport.h"

#define CHUNK_BYTES ((uint64_t)DROVER__BLOB_LIMITS__BLOB_CHUNK_BYTES)
#define WINDOW_CHUNKS 4
#define TICK_MS 100
/* A tick this long means that this process was stopped, and the silence is not the coordinator's. */
#define SUSPENDED_MS 5000
/* A silence this long means a dead connection. It doubles, or a very slow one would never finish a chunk. */
#define FIRST_STALL_MS 8000
#define LONGEST_STALL_MS 256000
/* The slowest that a coordinator is expected to hash and flush an upload. */
#define VERIFIED_BYTES_PER_MS 20000

struct blob_client {
    join_file join;
    blob_client_options options;
    transport_link *link;
    uint64_t round; /* tags requests, so that the answers to an abandoned round are ignored */
    buffer packed;
    arena reply_memory;
    uint8_t chunk[CHUNK_BYTES];
};

typedef struct {
    blob_client *client;
    const Drover__Blob *blob;
    const char *path;
    int fd;
    uint64_t done;       /* bytes that the receiver has */
    uint64_t requested;  /* bytes sent or asked for in this round */
    unsigned in_flight;  /* requests of this round without an answer */
    uint64_t generation; /* of the connection that carries this round; 0 before the first */
    int64_t heard_ms, round_heard_ms, stall_ms;
} transfer;

drover_status blob_client_open(const join_file *join, const blob_client_options *options,
                               blob_client **client, drover_error *err) {
    *client = calloc(1, sizeof **client);
    if (!*client)
        return error_memory(err);
    (*client)->join = *join;
    (*client)->options = *options;
    return DROVER_OK;
}

void blob_client_close(blob_client *client) {
    if (!client)
        return;
    transport_link_close(client->link);
    buffer_free(&client->packed);
    arena_free(&client->reply_memory);
    free(client);
}

static transfer transfer_begin(blob_client *client, const Drover__Blob *blob, const char *path, int fd) {
    client->round++;
    return (transfer){.client = client,
                      .blob = blob,
                      .path = path,
                      .fd = fd,
                      .heard_ms = clock_now_ms(),
                      .stall_ms = FIRST_STALL_MS};
}

static drover_status report_progress(const transfer *t, drover_error *err) {
    const blob_client_options *options = &t->client->options;
    if (options->progress && !options->progress(options->context, t->done, t->blob->size))
        return error_set(err, DROVER_ERROR_INTERRUPTED, "the transfer was interrupted");
    return DROVER_OK;
}

static drover_status send_request(transfer *t, Drover__Envelope *request, drover_error *err) {
    blob_client *client = t->client;
    request->version = DROVER__PROTOCOL__PROTOCOL_VERSION;
    request->request = client->round;
    buffer_resize(&client->packed, 0);
    codec_pack(&request->base, &client->packed);
    TRY(buffer_status(&client->packed, err));
    /* A request that is dropped shows as a stall or as a new connection. */
    transport_link_send(client->link, client->packed.data, client->packed.size);
    t->in_flight++;
    return DROVER_OK;
}

static drover_status refused(const Drover__Refusal *refusal, drover_error *err) {
    bool lasting =
        refusal->code == DROVER__REFUSAL__CODE__KEY || refusal->code == DROVER__REFUSAL__CODE__VERSION;
    return error_set(err, lasting ? DROVER_ERROR_INPUT : DROVER_ERROR_IO, "the coordinator refused: %s",
                     refusal->message);
}

static drover_status take_reply(transfer *t, const Drover__Envelope **reply, drover_error *err) {
    blob_client *client = t->client;
    transport_message message;
    while (transport_link_receive(client->link, &message)) {
        arena_free(&client->reply_memory);
        const Drover__Envelope *envelope = codec_unpack(&drover__envelope__descriptor, message.data,
                                                        message.size, &client->reply_memory, err);
        if (!envelope)
            return error_wrap(err, "the coordinator's answer");
        if (envelope->request != client->round || t->in_flight == 0)
            continue;
        if (envelope->body_case == DROVER__ENVELOPE__BODY_REFUSAL)
            return refused(envelope->refusal, err);
        t->heard_ms = t->round_heard_ms = clock_now_ms();
        t->in_flight--;
        *reply = envelope;
        break;
    }
    return DROVER_OK;
}

static drover_status watch_silence(transfer *t, drover_error *err) {
    blob_client *client = t->client;
    int64_t now_ms = clock_now_ms();
    bool verifying =
        t->requested == t->blob->size && transport_link_state(client->link) == TRANSPORT_CONNECTED;
    int64_t allowance_ms = verifying ? (int64_t)(t->blob->size / VERIFIED_BYTES_PER_MS) : 0;
    int64_t patience_ms = client->options.patience_ms;
    if (transport_link_state(client->link) == TRANSPORT_KEY_REFUSED ||
        (patience_ms > 0 && now_ms - t->heard_ms > patience_ms + allowance_ms))
        return transport_link_explain(client->link, err);
    if (t->in_flight > 0 && now_ms - t->round_heard_ms > t->stall_ms + allowance_ms) {
        transport_link_redial(client->link);
        t->in_flight = 0;
        t->stall_ms = t->stall_ms < LONGEST_STALL_MS ? 2 * t->stall_ms : LONGEST_STALL_MS;
    }
    return DROVER_OK;
}

/* Gives the next answer, or NULL at the start of a new round, when all that was in flight is lost. */
static drover_status await_reply(transfer *t, const Drover__Envelope **reply, drover_error *err) {
    blob_client *client = t->client;
    if (!client->link)
        TRY(transport_link_open(&client->join, &client->link, err));
    for (*reply = NULL;;) {
        TRY(report_progress(t, err));
        if (transport_link_state(client->link) == TRANSPORT_CONNECTED &&
            transport_link_generation(client->link) != t->generation) {
            t->generation = transport_link_generation(client->link);
            t->requested = t->done;
            t->in_flight = 0;
            t->round_heard_ms = clock_now_ms();
            client->round++;
            return DROVER_OK;
        }
        TRY(take_reply(t, reply, err));
        if (*reply)
            return DROVER_OK;
        TRY(watch_silence(t, err));
        int64_t before_ms = clock_now_ms();
        TRY(transport_link_wait(client->link, NULL, 0, TICK_MS, err));
        if (clock_now_ms() - before_ms > SUSPENDED_MS)
            t->heard_ms = clock_now_ms();
    }
}

static size_t chunk_size(const transfer *t, uint64_t offset) {
    return t->blob->size - offset < CHUNK_BYTES ? t->blob->size - offset : CHUNK_BYTES;
}

static drover_status read_chunk(transfer *t, uint64_t offset, size_t size, drover_error *err) {
    ssize_t got = fd_pread_all(t->fd, t->client->chunk, size, offset);
    if (got < 0)
        return error_errno(err, "cannot read %s", t->path);
    if ((size_t)got < size)
        return error_set(err, DROVER_ERROR_IO, "%s changed while it was being read", t->path);
    return DROVER_OK;
}

static drover_status bad_reply(drover_error *err) {
    return error_set(err, DROVER_ERROR_NETWORK, "the coordinator's answer does not fit the transfer");
}

/* ---- Upload ---- */

/* A size of 0 asks how much the coordinator has. */
static drover_status put(transfer *t, size_t size, drover_error *err) {
    TRY(read_chunk(t, t->requested, size, err));
    Drover__BlobPut body = DROVER__BLOB_PUT__INIT;
    body.blob = (Drover__Blob *)t->blob;
    body.offset = t->requested;
    body.data = (ProtobufCBinaryData){size, t->client->chunk};
    Drover__Envelope request = DROVER__ENVELOPE__INIT;
    request.body_case = DROVER__ENVELOPE__BODY_BLOB_PUT;
    request.blob_put = &body;
    t->requested += size;
    return send_request(t, &request, err);
}

static drover_status upload(transfer *t, drover_error *err) {
    for (;;) {
        const Drover__Envelope *reply;
        TRY(await_reply(t, &reply, err));
        if (reply) {
            if (reply->body_case != DROVER__ENVELOPE__BODY_BLOB_RECEIPT ||
                reply->blob_receipt->received > t->blob->size)
                return bad_reply(err);
            t->done = reply->blob_receipt->stored ? t->blob->size : reply->blob_receipt->received;
            if (reply->blob_receipt->stored)
                return report_progress(t, err);
            /* Another sender of the same blob may be ahead, and the coordinator may have started over. */
            if (t->requested < t->done || t->in_flight == 0)
                t->requested = t->done;
            while (t->in_flight < WINDOW_CHUNKS && t->requested < t->blob->size)
                TRY(put(t, chunk_size(t, t->requested), err));
        }
        if (t->in_flight == 0)
            TRY(put(t, 0, err));
    }
}

drover_status blob_client_upload(blob_client *client, const Drover__Blob *blob, const char *path,
                                 drover_error *err) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "cannot open %s", path);
    transfer t = transfer_begin(client, blob, path, fd);
    drover_status status = upload(&t, err);
    close(fd);
    return status;
}

/* ---- Download ---- */

static drover_status get(transfer *t, drover_error *err) {
    Drover__BlobGet body = DROVER__BLOB_GET__INIT;
    body.blob = (Drover__Blob *)t->blob;
    body.offset = t->requested;
    Drover__Envelope request = DROVER__ENVELOPE__INIT;
    request.body_case = DROVER__ENVELOPE__BODY_BLOB_GET;
    request.blob_get = &body;
    t->requested += chunk_size(t, t->requested);
    return send_request(t, &request, err);
}

/* Gives the space back, since a full disk is the likely cause. */
static drover_status write_failed(const transfer *t, drover_error *err) {
    drover_status status = error_errno(err, "cannot write %s", t->path);
    unlink(t->path);
    return status;
}

static drover_status keep_chunk(transfer *t, const Drover__Envelope *reply, hasher *sum, drover_error *err) {
    if (reply->body_case != DROVER__ENVELOPE__BODY_BLOB_CHUNK)
        return bad_reply(err);
    const Drover__BlobChunk *chunk = reply->blob_chunk;
    if (chunk->offset != t->done) {
        if (t->in_flight == 0)
            t->requested = t->done; /* one was dropped */
        return DROVER_OK;
    }
    if (chunk->data.len != chunk_size(t, t->done))
        return bad_reply(err);
    if (!fd_write_all(t->fd, chunk->data.data, chunk->data.len))
        return write_failed(t, err);
    hasher_add(sum, chunk->data.data, chunk->data.len);
    t->done += chunk->data.len;
    return DROVER_OK;
}

/* Completes the partial file, of which `kept` bytes are there. */
static drover_status download(transfer *t, uint64_t kept, bool *sound, drover_error *err) {
    if (ftruncate(t->fd, (off_t)kept) != 0)
        return write_failed(t, err);
    hasher sum;
    hasher_begin(&sum);
    while (t->done < kept) {
        size_t size = kept - t->done < CHUNK_BYTES ? kept - t->done : CHUNK_BYTES;
        TRY(read_chunk(t, t->done, size, err));
        hasher_add(&sum, t->client->chunk, size);
        t->done += size;
        TRY(report_progress(t, err));
    }
    t->heard_ms = clock_now_ms();
    while (t->done < t->blob->size) {
        const Drover__Envelope *reply;
        TRY(await_reply(t, &reply, err));
        if (reply)
            TRY(keep_chunk(t, reply, &sum, err));
        while (t->in_flight < WINDOW_CHUNKS && t->requested < t->blob->size)
            TRY(get(t, err));
    }
    hash256 got = hasher_end(&sum), wanted = codec_blob_hash(t->blob);
    *sound = hash_equal(&got, &wanted);
    return report_progress(t, err);
}

static drover_status download_checked(transfer *t, uint64_t kept, const char *path, drover_error *err) {
    bool sound = false;
    TRY(download(t, kept <= t->blob->size ? kept : 0, &sound, err));
    if (!sound && kept > 0) {
        *t = transfer_begin(t->client, t->blob, t->path, t->fd);
        TRY(download(t, 0, &sound, err));
    }
    if (!sound) {
        unlink(t->path);
        return error_set(err, DROVER_ERROR_IO, "the coordinator's copy of %s is corrupt", path_name(path));
    }
    if (fsync(t->fd) != 0)
        return write_failed(t, err);
    return file_rename(t->path, path, err);
}

static bool file_is_blob(const char *path, const Drover__Blob *blob) {
    drover_error ignored = {0};
    hash256 got, wanted = codec_blob_hash(blob);
    return hash_file(path, &got, NULL, &ignored) == DROVER_OK && hash_equal(&got, &wanted);
}

/* Sets `*again` if the partial file was renamed or removed while this process waited for its turn. */
static drover_status download_in_turn(transfer *t, const char *path, bool *again, drover_error *err) {
    while (flock(t->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        TRY(report_progress(t, err));
        clock_sleep_ms(TICK_MS / 4);
    }
    struct stat opened, named;
    if (fstat(t->fd, &opened) != 0)
        return error_errno(err, "cannot read %s", t->path);
    if (stat(t->path, &named) == 0 && named.st_ino == opened.st_ino)
        return download_checked(t, (uint64_t)opened.st_size, path, err);
    *again = !file_is_blob(path, t->blob);
    return DROVER_OK;
}

drover_status blob_client_download(blob_client *client, const Drover__Blob *blob, const char *path,
                                   drover_error *err) {
    char partial[PATH_MAX];
    TRY(path_format(partial, err, "%s" BLOB_STORE_PARTIAL_SUFFIX, path));
    for (;;) {
        int fd = open(partial, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (fd < 0)
            return error_errno(err, "cannot write %s", partial);
        transfer t = transfer_begin(client, blob, partial, fd);
        bool again = false;
        drover_status status = download_in_turn(&t, path, &again, err);
        close(fd);
        if (!again)
            return status;
    }
}
