/* Blobs in chunks. An upload's only state is its partial file, so it resumes across restarts of either side.
 * Paths are made from hashes alone. */
#include "coordinator/server/service_state.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/log.h"

#define CHUNK_BYTES ((uint64_t)DROVER__BLOB_LIMITS__BLOB_CHUNK_BYTES)
#define BUNDLE_BYTES ((uint64_t)DROVER__BLOB_LIMITS__BUNDLE_BYTES)
#define BUNDLE_BLOBS ((size_t)DROVER__BLOB_LIMITS__BUNDLE_BLOBS)

typedef struct {
    service_task task;
    Drover__Blob *blob;
    bool sound;
} verification;

typedef struct {
    service_task task;
    Drover__Bundle *bundle;
} unpacking;

static Drover__BlobReceipt receipt_for(Drover__Blob *blob, uint64_t received, bool stored) {
    Drover__BlobReceipt receipt = DROVER__BLOB_RECEIPT__INIT;
    receipt.blob = blob;
    receipt.received = received;
    receipt.stored = stored;
    return receipt;
}

static void note_transfer(service *self, const return_address *from) {
    if (from->client)
        self->client_transfer_ms = self->time.now_ms;
}

uint32_t transfers_grant_window(service *self, const transport_peer *link, const Drover__Envelope *message) {
    uint64_t bytes = 0, number;
    bool more = false;
    switch (message->body_case) {
    case DROVER__ENVELOPE__BODY_BLOB_GET:
        bytes = message->blob_get->length ? message->blob_get->length : CHUNK_BYTES;
        more = message->blob_get->blob && message->blob_get->offset + bytes < message->blob_get->blob->size;
        break;
    case DROVER__ENVELOPE__BODY_BLOB_PUT:
        bytes = message->blob_put->data.len ? message->blob_put->data.len : WINDOW_FREE_BYTES;
        break;
    case DROVER__ENVELOPE__BODY_BUNDLE_GET:
    case DROVER__ENVELOPE__BODY_BUNDLE: bytes = drover__envelope__get_packed_size(message); break;
    default: return 0;
    }
    for (size_t i = 0;
         message->body_case == DROVER__ENVELOPE__BODY_BUNDLE_GET && i < message->bundle_get->n_blobs; i++)
        bytes += message->bundle_get->blobs[i]->size;
    memcpy(&number, link->bytes, sizeof number);
    return windows_grant(&self->windows, number, bytes, more, self->time.now_ms);
}

/* ---- Downloads ---- */

static void recheck(service_task *task) {
    verification *work = (verification *)task;
    task->status = blob_store_verify(task->options->blobs, work->blob, &work->sound, &task->error);
}

static void finish_recheck(service *self, service_task *task) {
    const verification *work = (verification *)task;
    char text[HASH_TEXT_BYTES];
    if (task->status != DROVER_OK) {
        task_refuse(self, task, DROVER__REFUSAL__CODE__STORAGE);
        return;
    }
    if (!work->sound)
        log_warning("the blob %s is corrupt, and is set aside", hash_to_text(&task->subject, text));
    Drover__BlobReceipt receipt = receipt_for(work->blob, 0, work->sound);
    task_answer(self, task, ENVELOPE(BLOB_RECEIPT, blob_receipt, &receipt));
}

static const task_kind recheck_kind = {recheck, finish_recheck, NULL};

static void join_task(service *self, const task_kind *kind, const Drover__Blob *blob,
                      const return_address *waiter) {
    hash256 hash = codec_blob_hash(blob);
    verification *work = (verification *)task_find(self, kind, hash);
    if (!work && (work = task_add(self, kind, sizeof *work, hash)))
        work->blob = service_need(self, codec_new_blob(&work->task.memory, &hash, blob->size));
    if (work)
        task_add_waiter(self, &work->task, waiter);
}

/* Returns false unless it could read all. It may stop early, at CHUNK_RUNS. */
static bool read_runs(int fd, const Drover__Runs *runs, uint64_t offset, uint8_t *data, size_t *size) {
    size_t done = 0;
    for (int i = 0; done < *size && i < DROVER__BLOB_LIMITS__CHUNK_RUNS; i++) {
        uint64_t run = (offset + done) / runs->size, within = (offset + done) % runs->size;
        size_t part = runs->size - within < *size - done ? runs->size - within : *size - done;
        if (fd_pread_all(fd, data + done, part, runs->first + run * runs->stride + within) != (ssize_t)part)
            return false;
        done += part;
    }
    *size = done;
    return true;
}

/* Into the scratch arena. `runs` may be NULL. */
static bool read_piece(service *self, const Drover__Blob *blob, const Drover__Runs *runs, uint64_t offset,
                       size_t size, ProtobufCBinaryData *piece) {
    char path[PATH_MAX];
    hash256 hash = codec_blob_hash(blob);
    uint8_t *data = service_array(self, size, 1);
    int fd = data ? open(blob_store_path(self->options.blobs, &hash, path), O_RDONLY | O_CLOEXEC) : -1;
    bool whole = fd >= 0 && (runs ? read_runs(fd, runs, offset, data, &size)
                                  : fd_pread_all(fd, data, size, offset) == (ssize_t)size);
    if (fd >= 0)
        close(fd);
    *piece = (ProtobufCBinaryData){whole ? size : 0, data};
    return whole;
}

static bool runs_fit(const Drover__Runs *runs, uint64_t size) {
    return runs->size > 0 && runs->count > 0 && runs->stride >= runs->size && runs->first <= size &&
           runs->size <= size - runs->first &&
           runs->count - 1 <= (size - runs->first - runs->size) / runs->stride;
}

void on_blob_get(service *self, const return_address *from, const Drover__Envelope *message) {
    const Drover__BlobGet *request = message->blob_get;
    const Drover__Runs *runs = request->runs;
    bool sound = request->blob && (!runs || runs_fit(runs, request->blob->size));
    uint64_t size = !sound ? 0 : runs ? runs->size * runs->count : request->blob->size;
    if (!sound || request->offset > size) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__INPUT,
                       "a download needs a blob and an offset within it");
        return;
    }
    note_transfer(self, from);
    hash256 hash = codec_blob_hash(request->blob);
    char text[HASH_TEXT_BYTES];
    uint64_t left = size - request->offset;
    uint64_t length = request->length && request->length < CHUNK_BYTES ? request->length : CHUNK_BYTES;
    Drover__BlobChunk chunk = DROVER__BLOB_CHUNK__INIT;
    chunk.blob = request->blob;
    chunk.offset = request->offset;
    if (!blob_store_has(self->options.blobs, request->blob)) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__NOT_FOUND,
                       "the coordinator's copy of %s is corrupt or missing; submit the run again",
                       hash_to_text(&hash, text));
    } else if (request->doubt) {
        join_task(self, &recheck_kind, request->blob, from);
    } else if (read_piece(self, request->blob, runs, request->offset, left < length ? left : length,
                          &chunk.data)) {
        service_send(self, from, ENVELOPE(BLOB_CHUNK, blob_chunk, &chunk));
    } else {
        service_refuse(self, from, DROVER__REFUSAL__CODE__STORAGE, "the coordinator cannot read %s/%s",
                       self->options.blobs->folder, hash_to_text(&hash, text));
    }
}

void on_bundle_get(service *self, const return_address *from, const Drover__Envelope *message) {
    const Drover__BundleGet *request = message->bundle_get;
    Drover__Bundle bundle = DROVER__BUNDLE__INIT;
    note_transfer(self, from);
    if (!(bundle.contents = service_array(self, BUNDLE_BLOBS, sizeof *bundle.contents)))
        return;
    for (uint64_t left = BUNDLE_BYTES;
         bundle.n_contents < request->n_blobs && bundle.n_contents < BUNDLE_BLOBS; bundle.n_contents++) {
        const Drover__Blob *blob = request->blobs[bundle.n_contents];
        if (blob->size > left)
            break;
        left -= blob->size;
        if (blob_store_has(self->options.blobs, blob))
            read_piece(self, blob, NULL, 0, blob->size, &bundle.contents[bundle.n_contents]);
    }
    service_send(self, from, ENVELOPE(BUNDLE, bundle, &bundle));
}

/* ---- Uploads ---- */

static void verify(service_task *task) {
    char path[PATH_MAX];
    const blob_store *blobs = task->options->blobs;
    task->status = blob_store_adopt(blobs, blob_store_partial_path(blobs, &task->subject, path),
                                    ((verification *)task)->blob, &task->error);
}

static void finish_verification(service *self, service_task *task) {
    Drover__Blob *blob = ((verification *)task)->blob;
    if (task->status == DROVER_OK) {
        Drover__BlobReceipt receipt = receipt_for(blob, blob->size, true);
        task_answer(self, task, ENVELOPE(BLOB_RECEIPT, blob_receipt, &receipt));
    } else {
        log_warning("an upload failed: %s", task->error.message);
        task_refuse(self, task,
                    task->status == DROVER_ERROR_INPUT ? DROVER__REFUSAL__CODE__CORRUPT
                                                       : DROVER__REFUSAL__CODE__STORAGE);
    }
}

static const task_kind verification_kind = {verify, finish_verification, NULL};

/* Adds the chunk if it is the next, and counts what the partial file then holds. */
static drover_status append_chunk(const char *path, const Drover__BlobPut *put, uint64_t *received,
                                  drover_error *err) {
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    struct stat info;
    bool written = fd >= 0 && fstat(fd, &info) == 0;
    *received = written ? (uint64_t)info.st_size : 0;
    if (written && *received > put->blob->size) {
        *received = 0;
        written = ftruncate(fd, 0) == 0;
    }
    if (written && put->offset == *received) {
        written = fd_write_all(fd, put->data.data, put->data.len);
        *received += put->data.len;
    }
    drover_status status = written ? DROVER_OK : error_errno(err, "the coordinator cannot write %s", path);
    if (fd >= 0)
        close(fd);
    if (!written) {
        /* On a full disk, the database needs the room more. */
        unlink(path);
    }
    return status;
}

void on_blob_put(service *self, const return_address *from, const Drover__Envelope *message) {
    const Drover__BlobPut *put = message->blob_put;
    if (!put->blob || put->data.len > CHUNK_BYTES || put->offset > put->blob->size ||
        put->data.len > put->blob->size - put->offset) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__INPUT,
                       "an upload needs a blob and a chunk within it");
        return;
    }
    hash256 hash = codec_blob_hash(put->blob);
    note_transfer(self, from);
    if (!task_find(self, &verification_kind, hash)) {
        char path[PATH_MAX];
        drover_error err;
        uint64_t received = put->blob->size;
        bool stored = blob_store_has(self->options.blobs, put->blob);
        blob_store_partial_path(self->options.blobs, &hash, path);
        if (!stored && append_chunk(path, put, &received, &err) != DROVER_OK) {
            log_warning("%s", err.message);
            service_refuse(self, from, DROVER__REFUSAL__CODE__STORAGE, "%s", err.message);
            return;
        }
        if (stored)
            blob_store_touch(self->options.blobs, &hash);
        if (stored || received < put->blob->size) {
            Drover__BlobReceipt receipt = receipt_for(put->blob, received, stored);
            service_send(self, from, ENVELOPE(BLOB_RECEIPT, blob_receipt, &receipt));
            return;
        }
    }
    join_task(self, &verification_kind, put->blob, from);
}

static void unpack_bundle(service_task *task) {
    const Drover__Bundle *bundle = ((unpacking *)task)->bundle;
    task->status =
        blob_store_put_all(task->options->blobs, bundle->contents, bundle->n_contents, &task->error);
}

static void finish_bundle(service *self, service_task *task) {
    Drover__BlobReceipt receipt = receipt_for(NULL, ((unpacking *)task)->bundle->n_contents, true);
    if (task->status == DROVER_OK)
        task_answer(self, task, ENVELOPE(BLOB_RECEIPT, blob_receipt, &receipt));
    else
        task_refuse(self, task, DROVER__REFUSAL__CODE__STORAGE);
}

static const task_kind bundle_kind = {unpack_bundle, finish_bundle, NULL};

void on_bundle(service *self, const return_address *from, const Drover__Envelope *message) {
    if (message->bundle->n_contents > BUNDLE_BLOBS) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__INPUT, "a bundle has at most %zu blobs",
                       BUNDLE_BLOBS);
        return;
    }
    note_transfer(self, from);
    drover_error unused;
    unpacking *work = task_add(self, &bundle_kind, sizeof *work, task_subject(0));
    if (work &&
        (work->bundle = service_need(self, codec_clone(&message->bundle->base, &work->task.memory, &unused))))
        task_add_waiter(self, &work->task, from);
}
