/* One blob, in chunks. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "proto/blobs/sources.h"

/* The blob, and its bytes on this side: a file, or else `data`. */
typedef struct {
    const Drover__Blob *blob;
    const char *path;
    int fd;
    const uint8_t *data;
} local_copy;

static drover_status read_chunk(transfer *t, const local_copy *copy, uint64_t offset, size_t size,
                                drover_error *err) {
    if (copy->data) {
        memcpy(t->client->chunk, copy->data + offset, size);
        return DROVER_OK;
    }
    ssize_t got = fd_pread_all(copy->fd, t->client->chunk, size, offset);
    if (got < 0)
        return error_errno(err, "cannot read %s", copy->path);
    if ((size_t)got < size)
        return error_set(err, DROVER_ERROR_IO, "%s changed while it was being read", copy->path);
    return DROVER_OK;
}

/* ---- Upload ---- */

/* A size of 0 asks how much the coordinator has. */
static drover_status put(transfer *t, const local_copy *copy, size_t size, drover_error *err) {
    TRY(read_chunk(t, copy, t->requested, size, err));
    Drover__BlobPut body = DROVER__BLOB_PUT__INIT;
    body.blob = (Drover__Blob *)copy->blob;
    body.offset = t->requested;
    body.data = (ProtobufCBinaryData){size, t->client->chunk};
    Drover__Envelope request = DROVER__ENVELOPE__INIT;
    request.body_case = DROVER__ENVELOPE__BODY_BLOB_PUT;
    request.blob_put = &body;
    t->requested += size;
    return transfer_send(t, &request, size, err);
}

static drover_status upload(transfer *t, const local_copy *copy, drover_error *err) {
    for (;;) {
        const Drover__Envelope *reply;
        TRY(transfer_await(t, &reply, err));
        if (reply) {
            if (reply->body_case != DROVER__ENVELOPE__BODY_BLOB_RECEIPT ||
                reply->blob_receipt->received > t->size)
                return transfer_bad_reply(err);
            t->done = reply->blob_receipt->stored ? t->size : reply->blob_receipt->received;
            if (reply->blob_receipt->stored)
                return transfer_report_progress(t, err);
            /* Another sender of the same blob may be ahead, and the coordinator may have started over. */
            if (t->requested < t->done || t->in_flight == 0)
                t->requested = t->done;
            while (t->in_flight < WINDOW_CHUNKS && t->requested < t->size)
                TRY(put(t, copy, transfer_next_size(t), err));
        }
        if (t->in_flight == 0)
            TRY(put(t, copy, 0, err));
    }
}

drover_status blob_client_upload(blob_client *client, const blob_item *item, drover_error *err) {
    local_copy copy = {item->blob, item->path, -1, item->path ? NULL : item->data};
    if (item->path && (copy.fd = open(item->path, O_RDONLY | O_CLOEXEC)) < 0)
        return error_errno(err, "cannot open %s", item->path);
    transfer t = transfer_begin(client, item->blob->size);
    drover_status status = upload(&t, &copy, err);
    if (item->path)
        close(copy.fd);
    return status;
}

/* ---- Download ---- */

drover_status blob_client_check(blob_client *client, const Drover__Blob *blob, const char *name,
                                drover_error *err) {
    Drover__BlobGet body = DROVER__BLOB_GET__INIT;
    body.blob = (Drover__Blob *)blob;
    body.doubt = true;
    Drover__Envelope request = DROVER__ENVELOPE__INIT;
    request.body_case = DROVER__ENVELOPE__BODY_BLOB_GET;
    request.blob_get = &body;
    transfer t = transfer_begin(client, blob->size);
    const Drover__Envelope *reply;
    TRY(transfer_call(&t, &request, 0, DROVER__ENVELOPE__BODY_BLOB_RECEIPT, &reply, err));
    if (reply->blob_receipt->stored)
        return DROVER_OK;
    return error_set(err, DROVER_ERROR_IO,
                     "the coordinator's copy of %s is corrupt, and is set aside; submit the run again", name);
}

static drover_status report_corruption(blob_client *client, const Drover__Blob *blob, const char *path,
                                       drover_error *err) {
    TRY(blob_client_check(client, blob, path_name(path), err));
    return error_set(err, DROVER_ERROR_IO, "%s was damaged on its way from the coordinator", path_name(path));
}

/* Gives the space back, since a full disk is the likely cause. */
static drover_status write_failed(const local_copy *copy, drover_error *err) {
    drover_status status = error_errno(err, "cannot write %s", copy->path);
    unlink(copy->path);
    return status;
}

typedef struct {
    const local_copy *copy;
    hasher *sum;
} file_sink;

static drover_status append_to_file(void *user, const uint8_t *data, size_t size, drover_error *err) {
    const file_sink *to = user;
    if (!fd_write_all(to->copy->fd, data, size))
        return write_failed(to->copy, err);
    hasher_add(to->sum, data, size);
    return DROVER_OK;
}

static drover_status download_stretch(transfer *t, const local_copy *copy, hasher *sum, drover_error *err) {
    TRY(transfer_download(t, copy->blob, NULL, append_to_file, &(file_sink){copy, sum}, err));
    return transfer_report_progress(t, err);
}

/* Cuts the partial file to `kept` bytes, and hashes those. */
static drover_status take_up(blob_client *client, const local_copy *copy, uint64_t kept, hasher *sum,
                             drover_error *err) {
    if (ftruncate(copy->fd, (off_t)kept) != 0)
        return write_failed(copy, err);
    hasher_begin(sum);
    for (transfer t = transfer_begin(client, copy->blob->size); t.done < kept;) {
        size_t size = kept - t.done < CHUNK_BYTES ? kept - t.done : CHUNK_BYTES;
        TRY(read_chunk(&t, copy, t.done, size, err));
        hasher_add(sum, client->chunk, size);
        t.done += size;
        TRY(transfer_report_progress(&t, err));
    }
    return DROVER_OK;
}

typedef struct {
    bool sound;
    bool first_hand; /* every byte has just come from the coordinator */
} verdict;

/* Completes the partial file, of which `have` bytes are there. */
static drover_status download(blob_sources *from, const local_copy *copy, uint64_t have, verdict *found,
                              drover_error *err) {
    hasher sum;
    TRY(take_up(from->home, copy, have, &sum, err));
    found->first_hand = have == 0;
    for (transfer t; have < copy->blob->size; have = t.done) {
        TRY(sources_next(from, have, &t, err));
        if (t.done < have)
            TRY(take_up(from->home, copy, t.done, &sum, err));
        found->first_hand &= t.client == from->home;
        TRY(sources_settle(from, &t, download_stretch(&t, copy, &sum, err)));
    }
    hash256 got = hasher_end(&sum), wanted = codec_blob_hash(copy->blob);
    found->sound = hash_equal(&got, &wanted);
    sources_report(from, found->sound);
    return DROVER_OK;
}

static drover_status download_checked(blob_client *client, const local_copy *copy, uint64_t kept,
                                      const blob_item *item, drover_error *err) {
    blob_sources from;
    verdict found = {0};
    drover_status status = DROVER_OK;
    sources_begin(&from, client, item);
    for (kept = kept <= copy->blob->size ? kept : 0; status == DROVER_OK && !found.sound && !found.first_hand;
         kept = 0)
        status = download(&from, copy, kept, &found, err);
    sources_end(&from);
    TRY(status);
    if (!found.sound) {
        unlink(copy->path);
        return report_corruption(client, copy->blob, item->path, err);
    }
    if (fsync(copy->fd) != 0)
        return write_failed(copy, err);
    return file_rename(copy->path, item->path, err);
}

static bool file_is_blob(const char *path, const Drover__Blob *blob) {
    drover_error ignored = {0};
    hash256 got, wanted = codec_blob_hash(blob);
    return hash_file(path, &got, NULL, &ignored) == DROVER_OK && hash_equal(&got, &wanted);
}

/* Sets `*again` if the partial file was renamed or removed while this process waited for its turn. */
static drover_status download_in_turn(blob_client *client, const local_copy *copy, const blob_item *item,
                                      bool *again, drover_error *err) {
    while (flock(copy->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        TRY(transfer_report_progress(&(transfer){.client = client, .size = copy->blob->size}, err));
        clock_sleep_ms(TRANSFER_TICK_MS / 4);
    }
    struct stat opened, named;
    if (fstat(copy->fd, &opened) != 0)
        return error_errno(err, "cannot read %s", copy->path);
    if (stat(copy->path, &named) == 0 && named.st_ino == opened.st_ino)
        return download_checked(client, copy, (uint64_t)opened.st_size, item, err);
    *again = !file_is_blob(item->path, copy->blob);
    return DROVER_OK;
}

drover_status blob_client_download(blob_client *client, const blob_item *item, drover_error *err) {
    char partial[PATH_MAX];
    TRY(path_format(partial, err, "%s" BLOB_STORE_PARTIAL_SUFFIX, item->path));
    for (;;) {
        int fd = open(partial, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (fd < 0)
            return error_errno(err, "cannot write %s", partial);
        bool again = false;
        drover_status status = download_in_turn(
            client, &(local_copy){.blob = item->blob, .path = partial, .fd = fd}, item, &again, err);
        close(fd);
        if (!again)
            return status;
    }
}
