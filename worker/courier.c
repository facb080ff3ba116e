#include "worker/courier.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/blobs/client.h"

struct courier {
    pthread_t thread;
    int done_fd;
    atomic_bool cancelled, done;

    pthread_mutex_t lock; /* guards this group */
    pthread_cond_t wake;
    const ProtobufCMessage *message; /* of an errand that the thread has not taken up */
    courier_errand errand;
    bool closing;

    /* The thread's, during an errand */
    const char *join_path;
    join_file join;
    cache *blobs;
    blob_client *client;
    buffer known; /* hash256: this attempt's blobs that the coordinator has */
    const Drover__Blob *largest;
    courier_report report;
};

static bool keep_going(void *context, uint64_t done_bytes, uint64_t total_bytes) {
    (void)done_bytes;
    (void)total_bytes;
    return !atomic_load(&((courier *)context)->cancelled);
}

static drover_status open_client(courier *self, drover_error *err) {
    blob_client_options options = {.progress = keep_going, .context = self};
    return self->client ? DROVER_OK : blob_client_open(&self->join, &options, &self->client, err);
}

typedef drover_status transfer_fn(blob_client *client, const Drover__Blob *blob, const char *path,
                                  drover_error *err);

/* A transfer may be the first to learn that the keys were rotated. */
static drover_status transfer(courier *self, transfer_fn *run, const Drover__Blob *blob, drover_error *err) {
    char path[PATH_MAX];
    hash256 hash = codec_blob_hash(blob);
    blob_store_path(cache_store(self->blobs), &hash, path);
    TRY(open_client(self, err));
    drover_status status = run(self->client, blob, path, err);
    if (status != DROVER_ERROR_INPUT || !join_renew(self->join_path, &self->join))
        return status;
    blob_client_close(self->client);
    self->client = NULL;
    TRY(open_client(self, err));
    return run(self->client, blob, path, err);
}

static bool is_known(const courier *self, const hash256 *hash) {
    for (size_t i = 0; i < BUFFER_COUNT(&self->known, hash256); i++)
        if (hash_equal(&BUFFER_ITEMS(&self->known, hash256)[i], hash))
            return true;
    return false;
}

static drover_status pin(void *user, const Drover__Blob *blob, drover_error *err) {
    (void)err;
    cache_pin(((courier *)user)->blobs, blob);
    return DROVER_OK;
}

static drover_status fetch_blob(void *user, const Drover__Blob *blob, drover_error *err) {
    courier *self = user;
    if (atomic_load(&self->cancelled))
        return error_set(err, DROVER_ERROR_INTERRUPTED, "the transfer was interrupted");
    if (!self->largest || blob->size > self->largest->size)
        self->largest = blob;
    cache_state state = cache_check(self->blobs, blob);
    if (state != CACHE_SOUND) {
        self->report.corrupt_blobs += state == CACHE_CORRUPT;
        self->report.over_limit |= !cache_make_room(self->blobs, blob->size);
        TRY(transfer(self, blob_client_download, blob, err));
        cache_trust(self->blobs, blob);
        self->report.moved_bytes += blob->size;
    }
    return DROVER_OK;
}

static drover_status note_known(void *user, const Drover__Blob *blob, drover_error *err) {
    courier *self = user;
    hash256 hash = codec_blob_hash(blob);
    buffer_append(&self->known, &hash, sizeof hash);
    return buffer_status(&self->known, err);
}

static drover_status fetch(courier *self, const Drover__Assignment *assignment, drover_error *err) {
    self->largest = NULL;
    /* All are pinned first, or one could be evicted to make room for another. */
    TRY(codec_each_blob(&assignment->base, pin, self, err));
    TRY(codec_each_blob(&assignment->job->base, fetch_blob, self, err));
    if (self->largest && assignment->job->affinity.len == HASH_BYTES) {
        hash256 affinity;
        memcpy(affinity.bytes, assignment->job->affinity.data, HASH_BYTES);
        cache_add_model(self->blobs, &affinity, self->largest);
    }
    for (size_t i = 0; i < assignment->n_parents; i++)
        for (size_t j = 0; j < assignment->parents[i]->n_files; j++)
            TRY(codec_each_blob(&assignment->parents[i]->files[j]->base, fetch_blob, self, err));
    /* Earlier metric lines are passed on by name, and never read here. */
    const Drover__Checkpoint *checkpoint = assignment->checkpoint;
    if (checkpoint && checkpoint->state) {
        TRY(fetch_blob(self, checkpoint->state, err));
        TRY(codec_each_blob(&checkpoint->base, note_known, self, err));
    }
    return DROVER_OK;
}

static drover_status upload_blob(void *user, const Drover__Blob *blob, drover_error *err) {
    courier *self = user;
    hash256 hash = codec_blob_hash(blob);
    if (is_known(self, &hash))
        return DROVER_OK;
    TRY(transfer(self, blob_client_upload, blob, err));
    self->report.moved_bytes += blob->size;
    return note_known(self, blob, err);
}

static drover_status upload(courier *self, const ProtobufCMessage *message, drover_error *err) {
    TRY(codec_each_blob(message, pin, self, err));
    return codec_each_blob(message, upload_blob, self, err);
}

static drover_status do_errand(courier *self, courier_errand errand, const ProtobufCMessage *message,
                               drover_error *err) {
    if (errand == COURIER_FETCH)
        return fetch(self, (const Drover__Assignment *)message, err);
    drover_status status = upload(self, message, err);
    if (errand == COURIER_SAVE) {
        cache_discard(self->blobs, ((const Drover__Checkpoint *)message)->state);
        return status;
    }
    Drover__AttemptOutcome__Kind kind = ((const Drover__AttemptOutcome *)message)->kind;
    if (kind == DROVER__ATTEMPT_OUTCOME__KIND__FAILED || kind == DROVER__ATTEMPT_OUTCOME__KIND__REJECTED)
        cache_distrust(self->blobs);
    buffer_free(&self->known);
    cache_make_room(self->blobs, self->report.moved_bytes);
    cache_release(self->blobs);
    return status;
}

static void *serve(void *user) {
    courier *self = user;
    courier_report *report = &self->report;
    pthread_mutex_lock(&self->lock);
    while (!self->closing) {
        const ProtobufCMessage *message = self->message;
        if (!message) {
            pthread_cond_wait(&self->wake, &self->lock);
            continue;
        }
        courier_errand errand = self->errand;
        self->message = NULL;
        *report = (courier_report){0};
        pthread_mutex_unlock(&self->lock);

        report->status = do_errand(self, errand, message, &report->err);
        report->model_count = cache_list_models(self->blobs, report->models, AGENT_MAX_AFFINITIES);
        pthread_mutex_lock(&self->lock);
        atomic_store(&self->done, true);
        eventfd_write(self->done_fd, 1);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

drover_status courier_open(const char *join_path, const join_file *join, cache *blobs, courier **opened,
                           drover_error *err) {
    courier *self = malloc(sizeof *self);
    if (!self)
        return error_memory(err);
    *self = (courier){.done_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .wake = PTHREAD_COND_INITIALIZER,
                      .join_path = join_path,
                      .join = *join,
                      .blobs = blobs};
    /* Signals are for the main thread. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = self->done_fd >= 0 && pthread_create(&self->thread, NULL, serve, self) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!started) {
        if (self->done_fd >= 0)
            close(self->done_fd);
        free(self);
        return error_set(err, DROVER_ERROR_IO, "cannot start a thread for transfers");
    }
    *opened = self;
    return DROVER_OK;
}

void courier_close(courier *self) {
    if (!self)
        return;
    courier_cancel(self);
    pthread_mutex_lock(&self->lock);
    self->closing = true;
    pthread_cond_signal(&self->wake);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    blob_client_close(self->client);
    buffer_free(&self->known);
    close(self->done_fd);
    free(self);
}

void courier_begin(courier *self, courier_errand errand, const ProtobufCMessage *message) {
    atomic_store(&self->cancelled, false);
    pthread_mutex_lock(&self->lock);
    self->errand = errand;
    self->message = message;
    pthread_cond_signal(&self->wake);
    pthread_mutex_unlock(&self->lock);
}

void courier_cancel(courier *self) {
    atomic_store(&self->cancelled, true);
}

int courier_fd(const courier *self) {
    return self->done_fd;
}

const courier_report *courier_take_report(courier *self) {
    eventfd_t count;
    if (!atomic_load(&self->done) || eventfd_read(self->done_fd, &count) != 0)
        return NULL;
    atomic_store(&self->done, false);
    return &self->report;
}
