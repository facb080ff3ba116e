/* Blobs in chunks. An upload's only state is its partial file, so it resumes across restarts of either side.
 * Paths are made from hashes alone. */
#include "coordinator/server/service_state.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/log.h"

#define CHUNK_BYTES ((uint64_t)DROVER__BLOB_LIMITS__BLOB_CHUNK_BYTES)

typedef struct {
    service_task task;
    Drover__Blob *blob;
} verification;

void on_blob_get(service *self, const return_address *from, const Drover__Envelope *message) {
    const Drover__BlobGet *request = message->blob_get;
    if (!request->blob || request->offset > request->blob->size) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__INPUT,
                       "a download needs a blob and an offset within it");
        return;
    }
    hash256 hash = codec_blob_hash(request->blob);
    char text[HASH_TEXT_BYTES];
    if (!blob_store_has(self->options.blobs, request->blob)) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__NOT_FOUND, "the coordinator has no blob %s",
                       hash_to_text(&hash, text));
        return;
    }
    Drover__BlobChunk chunk = DROVER__BLOB_CHUNK__INIT;
    uint64_t left = request->blob->size - request->offset;
    chunk.blob = request->blob;
    chunk.offset = request->offset;
    chunk.data.len = left < CHUNK_BYTES ? left : CHUNK_BYTES;
    chunk.data.data = service_array(self, chunk.data.len, 1);
    if (!chunk.data.data)
        return;
    char path[PATH_MAX];
    int fd = open(blob_store_path(self->options.blobs, &hash, path), O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && fd_pread_all(fd, chunk.data.data, chunk.data.len, chunk.offset) == (ssize_t)chunk.data.len)
        service_send(self, from, ENVELOPE(BLOB_CHUNK, blob_chunk, &chunk));
    else
        service_refuse(self, from, DROVER__REFUSAL__CODE__STORAGE, "the coordinator cannot read %s", path);
    if (fd >= 0)
        close(fd);
}

static Drover__BlobReceipt receipt_for(Drover__Blob *blob, uint64_t received, bool stored) {
    Drover__BlobReceipt receipt = DROVER__BLOB_RECEIPT__INIT;
    receipt.blob = blob;
    receipt.received = received;
    receipt.stored = stored;
    return receipt;
}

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

static service_task *begin_verification(service *self, const hash256 *hash, uint64_t size) {
    verification *work = task_add(self, &verification_kind, sizeof *work, *hash);
    if (work)
        work->blob = service_need(self, codec_new_blob(&work->task.memory, hash, size));
    return (service_task *)work;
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
    service_task *task = task_find(self, &verification_kind, hash);
    if (!task) {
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
        if (stored || received < put->blob->size) {
            Drover__BlobReceipt receipt = receipt_for(put->blob, received, stored);
            service_send(self, from, ENVELOPE(BLOB_RECEIPT, blob_receipt, &receipt));
            return;
        }
        task = begin_verification(self, &hash, put->blob->size);
    }
    if (task)
        task_add_waiter(self, task, from);
}
