#include "worker/courier.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/table.h"
#include "common/text.h"
#include "worker/jobs/inputs.h"
#include "worker/team_inputs.h"

/* The most that goes with an outcome, on the link that heartbeats use. */
#define CARRIED_BYTES ((uint64_t)32 << 10)
#define CARRIED_BLOBS 16
/* Looking for a blob at other workers costs a round trip. That is worth it for any large one, and for a job's
 * first few of a middling size, which are a small model's files. */
#define MIDDLING_BYTES ((uint64_t)16 << 10)
#define MIDDLING_BLOBS 8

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
    join_file join;
    const blob_sharing *sharing;
    size_t middling;
    cache *blobs;
    blob_client *client;
    text_table met; /* the hashes of its blobs */
    buffer items;   /* blob_item: those that are to be moved */
    arena memory;
    const Drover__Assignment *assignment; /* from its fetch until its finish */
    const Drover__Blob *largest;
    courier_report report;
};

static bool keep_going(void *context, uint64_t done_bytes, uint64_t total_bytes) {
    (void)done_bytes;
    (void)total_bytes;
    return !atomic_load(&((courier *)context)->cancelled);
}

static drover_status open_client(courier *self, drover_error *err) {
    blob_client_options options = {.progress = keep_going, .context = self, .sharing = self->sharing};
    return self->client ? DROVER_OK : blob_client_open(&self->join, &options, &self->client, err);
}

typedef drover_status transfer_fn(blob_client *client, const blob_item *items, size_t count,
                                  drover_error *err);

/* Moves the listed blobs. A transfer may be the first to learn that the keys were rotated. */
static drover_status transfer(courier *self, transfer_fn *run, drover_error *err) {
    const blob_item *items = BUFFER_ITEMS(&self->items, blob_item);
    size_t count = BUFFER_COUNT(&self->items, blob_item);
    if (count == 0)
        return DROVER_OK;
    TRY(open_client(self, err));
    drover_status status = run(self->client, items, count, err);
    if (status != DROVER_ERROR_INPUT || !join_renew(&self->join))
        return status;
    blob_client_close(self->client);
    self->client = NULL;
    TRY(open_client(self, err));
    return run(self->client, items, count, err);
}

/* Sets `*fresh` unless this errand has met the blob already. */
static drover_status meet(courier *self, const Drover__Blob *blob, bool *fresh, drover_error *err) {
    size_t before = text_table_count(&self->met);
    uint32_t number = text_table_add(&self->met, blob->hash.data, blob->hash.len);
    *fresh = number == before;
    return number == TABLE_NONE ? error_memory(err) : DROVER_OK;
}

static drover_status add_item(courier *self, const Drover__Blob *blob, bool shared, drover_error *err) {
    char path[PATH_MAX];
    hash256 hash = codec_blob_hash(blob);
    blob_item item = {
        .blob = blob,
        .shared = shared,
        .path = arena_strdup(&self->memory, blob_store_path(cache_store(self->blobs), &hash, path))};
    buffer_append(&self->items, &item, sizeof item);
    self->report.moved_bytes += blob->size;
    return item.path ? buffer_status(&self->items, err) : error_memory(err);
}

static drover_status pin(void *user, const Drover__Blob *blob, drover_error *err) {
    (void)err;
    cache_pin(((courier *)user)->blobs, blob);
    return DROVER_OK;
}

static drover_status download_listed(courier *self, drover_error *err) {
    uint64_t before = blob_client_shared_bytes(self->client);
    TRY(transfer(self, blob_client_download_all, err));
    uint64_t after = blob_client_shared_bytes(self->client);
    self->report.shared_bytes += after > before ? after - before : 0;
    for (size_t i = 0; i < BUFFER_COUNT(&self->items, blob_item); i++)
        cache_trust(self->blobs, BUFFER_ITEMS(&self->items, blob_item)[i].blob);
    buffer_free(&self->items);
    return DROVER_OK;
}

static bool follows_a_full_stage(const Drover__Assignment *assignment) {
    return assignment->n_parents > 0 && inputs_has_model(assignment->parents[0]);
}

/* Such a job still names the base, for its tokenizer. By address, since a parent's file may be equal. */
static bool is_replaced(const Drover__Assignment *assignment, const Drover__Blob *blob) {
    const Drover__Model *base = follows_a_full_stage(assignment) ? team_model(assignment->job) : NULL;
    for (size_t i = 0; base && base->folder && i < base->folder->n_files; i++) {
        const Drover__File *file = base->folder->files[i];
        if (file->blob == blob)
            return text_ends_with(file->name, ".safetensors") || text_ends_with(file->name, ".bin");
    }
    return false;
}

static drover_status fetch_blob(void *user, const Drover__Blob *blob, drover_error *err) {
    courier *self = user;
    bool fresh;
    if (atomic_load(&self->cancelled))
        return error_set(err, DROVER_ERROR_INTERRUPTED, "the transfer was interrupted");
    if (!team_needs_blob(self->assignment, blob) || is_replaced(self->assignment, blob))
        return DROVER_OK;
    if (!self->largest || blob->size > self->largest->size)
        self->largest = blob;
    TRY(meet(self, blob, &fresh, err));
    cache_state state = fresh ? cache_check(self->blobs, blob) : CACHE_SOUND;
    /* An entry that is there and unsound is replaced, or the executor would read it. */
    if (state == CACHE_SOUND ||
        (team_reads_in_place(self->assignment, blob) && !blob_store_has(cache_store(self->blobs), blob)))
        return DROVER_OK;
    self->report.corrupt_blobs += state == CACHE_CORRUPT;
    self->report.unreadable_blobs += state == CACHE_UNREADABLE;
    self->report.over_limit |= !cache_make_room(self->blobs, blob->size);
    bool large = blob->size > DROVER__BLOB_LIMITS__BLOB_CHUNK_BYTES;
    TRY(add_item(self, blob, large || (blob->size >= MIDDLING_BYTES && self->middling++ < MIDDLING_BLOBS),
                 err));
    /* A large one does not wait for others, or another slot could fetch it in the meantime. */
    return large ? download_listed(self, err) : DROVER_OK;
}

static drover_status fetch(courier *self, const Drover__Assignment *assignment, drover_error *err) {
    self->assignment = assignment;
    self->largest = NULL;
    self->middling = 0;
    /* All are pinned first, or one could be evicted to make room for another. */
    TRY(codec_each_blob(&assignment->base, pin, self, err));
    TRY(codec_each_blob(&assignment->job->base, fetch_blob, self, err));
    const Drover__Blob *weights = follows_a_full_stage(assignment) ? NULL : self->largest;
    for (size_t i = 0; i < assignment->n_parents; i++)
        for (size_t j = 0; j < assignment->parents[i]->n_files; j++)
            TRY(codec_each_blob(&assignment->parents[i]->files[j]->base, fetch_blob, self, err));
    if (assignment->checkpoint)
        TRY(codec_each_blob(&assignment->checkpoint->base, fetch_blob, self, err));
    TRY(download_listed(self, err));
    if (weights && !team_reads_in_place(assignment, weights) && assignment->job->affinity.len == HASH_BYTES) {
        hash256 affinity;
        memcpy(affinity.bytes, assignment->job->affinity.data, HASH_BYTES);
        cache_add_model(self->blobs, &affinity, weights);
    }
    return DROVER_OK;
}

static drover_status list_output(void *user, const Drover__Blob *blob, drover_error *err) {
    courier *self = user;
    bool fresh;
    cache_pin(self->blobs, blob);
    TRY(meet(self, blob, &fresh, err));
    /* A team's captain may pass on weights that it never fetched. */
    bool absent = self->assignment && team_reads_in_place(self->assignment, blob) &&
                  !blob_store_has(cache_store(self->blobs), blob);
    return fresh && !absent ? add_item(self, blob, false, err) : DROVER_OK;
}

static drover_status read_listed(courier *self, drover_error *err) {
    size_t count = BUFFER_COUNT(&self->items, blob_item);
    ProtobufCBinaryData *contents = self->report.blobs = ARENA_NEW(&self->memory, ProtobufCBinaryData, count);
    for (size_t i = 0; contents && i < count; i++) {
        buffer bytes = {0};
        drover_status status = blob_store_read(cache_store(self->blobs),
                                               BUFFER_ITEMS(&self->items, blob_item)[i].blob, &bytes, err);
        contents[i] =
            (ProtobufCBinaryData){bytes.size, arena_copy(&self->memory, buffer_text(&bytes), bytes.size)};
        buffer_free(&bytes);
        TRY(status);
    }
    self->report.blob_count = count;
    return arena_status(&self->memory, err);
}

static drover_status discard(void *user, const Drover__Blob *blob, drover_error *err) {
    (void)err;
    cache_discard(user, blob);
    return DROVER_OK;
}

void courier_discard_state(cache *blobs, const Drover__Checkpoint *checkpoint) {
    drover_error unused;
    Drover__Checkpoint state = *checkpoint;
    state.n_lines = 0;
    (void)codec_each_blob(&state.base, discard, blobs, &unused);
}

static drover_status finish(courier *self, const Drover__AttemptOutcome *outcome, drover_error *err) {
    drover_status status = codec_each_blob(&outcome->base, list_output, self, err);
    size_t count = BUFFER_COUNT(&self->items, blob_item);
    bool little = self->report.moved_bytes <= CARRIED_BYTES && count <= CARRIED_BLOBS;
    if (status == DROVER_OK)
        status = little ? read_listed(self, err) : transfer(self, blob_client_upload_all, err);
    /* Or a long job in another slot would keep them all. A small one is too often that job's output as well.
     */
    for (size_t i = 0; i < count; i++)
        if (BUFFER_ITEMS(&self->items, blob_item)[i].blob->size > CARRIED_BYTES)
            cache_trust(self->blobs, BUFFER_ITEMS(&self->items, blob_item)[i].blob);
    if (outcome->kind == DROVER__ATTEMPT_OUTCOME__KIND__FAILED ||
        outcome->kind == DROVER__ATTEMPT_OUTCOME__KIND__REJECTED)
        cache_distrust(self->blobs);
    for (size_t i = 0; i < count; i++)
        cache_count(self->blobs, BUFFER_ITEMS(&self->items, blob_item)[i].blob->size);
    cache_release(self->blobs);
    self->assignment = NULL;
    return status;
}

static void forget_errand(courier *self) {
    buffer_free(&self->items);
    text_table_free(&self->met);
    arena_free(&self->memory);
}

static drover_status do_errand(courier *self, courier_errand errand, const ProtobufCMessage *message,
                               drover_error *err) {
    forget_errand(self);
    if (errand == COURIER_FETCH)
        return fetch(self, (const Drover__Assignment *)message, err);
    if (errand == COURIER_FINISH)
        return finish(self, (const Drover__AttemptOutcome *)message, err);
    /* Earlier lines are offered again, since the coordinator may have been restored from before them. */
    drover_status status = codec_each_blob(message, list_output, self, err);
    if (status == DROVER_OK)
        status = transfer(self, blob_client_upload_all, err);
    courier_discard_state(self->blobs, (const Drover__Checkpoint *)message);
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

drover_status courier_open(const join_file *join, const blob_sharing *sharing, cache *blobs, courier **opened,
                           drover_error *err) {
    courier *self = malloc(sizeof *self);
    if (!self)
        return error_memory(err);
    *self = (courier){.done_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .wake = PTHREAD_COND_INITIALIZER,
                      .join = *join,
                      .sharing = sharing,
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
    forget_errand(self);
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
