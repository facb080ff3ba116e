/* The coordinator's side of `drover backup`. It copies the database between batches, and turns the copy into
 * a blob off the loop. The client then downloads that, and the blobs that it names, as it would any. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "coordinator/server/service_state.h"
#include "coordinator/server/state_folder.h"
#include "coordinator/store/snapshot.h"

/* A client that has been silent for this long has gone. */
#define ABANDONED_MS 120000

struct backup {
    uint64_t token;
    return_address waiter;
    store_snapshot *copying;
    bool sealing;
    Drover__BackupReply *reply; /* once it is ready */
    arena memory;
};

typedef struct {
    service_task task;
    Drover__BackupReply reply;
} sealing;

static drover_status copy_path(const service_options *options, char path[PATH_MAX], drover_error *err) {
    return path_join(path, options->state_dir, STATE_FOLDER_SNAPSHOT, err);
}

static void remove_copy(const service_options *options) {
    char path[PATH_MAX];
    drover_error ignored;
    if (copy_path(options, path, &ignored) == DROVER_OK)
        unlink(path);
}

void backup_free(service *self) {
    if (!self->backup)
        return;
    snapshot_close(self->backup->copying);
    remove_copy(&self->options);
    arena_free(&self->backup->memory);
    free(self->backup);
    self->backup = NULL;
}

static drover_status write_manifest(sealing *work, const buffer *hashes, drover_error *err) {
    const blob_store *blobs = work->task.options->blobs;
    arena *memory = &work->task.memory;
    Drover__BundleGet manifest = DROVER__BUNDLE_GET__INIT;
    manifest.blobs = ARENA_NEW(memory, Drover__Blob *, BUFFER_COUNT(hashes, hash256));
    work->reply.lost = ARENA_NEW(memory, Drover__Blob *, BUFFER_COUNT(hashes, hash256));
    for (size_t i = 0; !memory->failed && i < BUFFER_COUNT(hashes, hash256); i++) {
        char path[PATH_MAX];
        struct stat info;
        const hash256 *hash = &BUFFER_ITEMS(hashes, hash256)[i];
        if (stat(blob_store_path(blobs, hash, path), &info) == 0)
            manifest.blobs[manifest.n_blobs++] = codec_new_blob(memory, hash, (uint64_t)info.st_size);
        else
            work->reply.lost[work->reply.n_lost++] = codec_new_blob(memory, hash, 0);
    }
    TRY(arena_status(memory, err));
    buffer bytes = {0};
    codec_pack(&manifest.base, &bytes);
    drover_status status = buffer_status(&bytes, err);
    if (status == DROVER_OK)
        status = blob_store_put(blobs, buffer_text(&bytes), bytes.size, memory, &work->reply.manifest, err);
    buffer_free(&bytes);
    return status;
}

static drover_status seal_copy(sealing *work, buffer *hashes, drover_error *err) {
    char path[PATH_MAX];
    hash256 hash;
    uint64_t size;
    TRY(copy_path(work->task.options, path, err));
    TRY(snapshot_seal(path, hashes, err));
    TRY(hash_file(path, &hash, &size, err));
    if (!(work->reply.database = codec_new_blob(&work->task.memory, &hash, size)))
        return error_memory(err);
    TRY(blob_store_adopt(work->task.options->blobs, path, work->reply.database, err));
    return write_manifest(work, hashes, err);
}

static void seal(service_task *task) {
    buffer hashes = {0};
    drover__backup_reply__init(&((sealing *)task)->reply);
    task->status = seal_copy((sealing *)task, &hashes, &task->error);
    buffer_free(&hashes);
}

static void fail(service *self, const drover_error *cause) {
    service_refuse(self, &self->backup->waiter, DROVER__REFUSAL__CODE__STORAGE, "%s", cause->message);
    backup_free(self);
}

static void finish_sealing(service *self, service_task *task) {
    struct backup *work = self->backup;
    Drover__BackupReply *reply = &((sealing *)task)->reply;
    reply->state_dir = (char *)self->options.state_dir;
    work->sealing = false;
    self->client_transfer_ms = self->time.now_ms;
    /* Nothing uses the two, so they go when the backup ends. */
    gc_offer(self, reply->database);
    gc_offer(self, reply->manifest);
    if (task->status != DROVER_OK || !(work->reply = codec_clone(&reply->base, &work->memory, &task->error)))
        fail(self, &task->error);
    else
        service_send(self, &work->waiter, ENVELOPE(BACKUP_REPLY, backup_reply, work->reply));
}

static const task_kind sealing_kind = {seal, finish_sealing, NULL};

bool backup_advance(service *self) {
    struct backup *work = self->backup;
    if (work && work->reply && self->time.now_ms - self->client_transfer_ms > ABANDONED_MS)
        backup_free(self);
    if (!self->backup || work->reply || work->sealing)
        return false;
    char path[PATH_MAX];
    drover_error err;
    bool done = false;
    if ((!work->copying && (copy_path(&self->options, path, &err) != DROVER_OK ||
                            snapshot_open(self->store, path, &work->copying, &err) != DROVER_OK)) ||
        snapshot_step(work->copying, &done, &err) != DROVER_OK) {
        fail(self, &err);
        return false;
    }
    if (done) {
        snapshot_close(work->copying);
        work->copying = NULL;
        work->sealing = true;
        task_add(self, &sealing_kind, sizeof(sealing), task_subject(0));
    }
    return !done;
}

void on_backup(service *self, const return_address *from, const Drover__Envelope *message) {
    const Drover__BackupRequest *request = message->backup;
    struct backup *work = self->backup;
    bool ours = work && work->token == request->token;
    if (!request->token) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__INPUT, "a backup needs a token");
    } else if (request->done) {
        if (ours && work->reply)
            backup_free(self);
        Drover__BackupReply nothing = DROVER__BACKUP_REPLY__INIT;
        service_send(self, from, ENVELOPE(BACKUP_REPLY, backup_reply, &nothing));
    } else if (ours && work->reply) {
        self->client_transfer_ms = self->time.now_ms;
        service_send(self, from, ENVELOPE(BACKUP_REPLY, backup_reply, work->reply));
    } else if (ours) {
        work->waiter = *from;
    } else if (!work && !self->collection &&
               (work = self->backup = service_need(self, calloc(1, sizeof *work)))) {
        /* Otherwise it is sent again, and has its turn after the other backup or the collection. */
        work->token = request->token;
        work->waiter = *from;
    }
}
