/* Deleting blobs without holding up the loop: they are listed off it, and deleted a few after each commit.
 * Each is deleted only if nothing uses it at that moment, and none is during a backup. */
#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "coordinator/server/garbage.h"
#include "coordinator/server/service_state.h"

#define DELETIONS_PER_BATCH 16

/* A request that is under way. Another is not answered until this is, and so is sent again. */
struct collection {
    return_address waiter;
    Drover__GcRequest *request;
    bool chosen;
    buffer doomed; /* blob_store_entry */
    Drover__GcReply reply;
    arena memory;
};

typedef struct {
    service_task task;
    buffer entries;
} listing;

static drover_status add_claim(void *user, const Drover__Blob *blob, drover_error *err) {
    buffer *claims = user;
    blob_claim claim = {BUFFER_ITEMS(claims, blob_claim)[BUFFER_COUNT(claims, blob_claim) - 1].token,
                        codec_blob_hash(blob)};
    buffer_append(claims, &claim, sizeof claim);
    return buffer_status(claims, err);
}

static void drop_claims(service *self, uint64_t token) {
    blob_claim *claims = BUFFER_ITEMS(&self->claims, blob_claim);
    bool abandoned = self->time.now_ms - self->client_transfer_ms > GARBAGE_YOUNG_MS;
    size_t kept = 0;
    for (size_t i = 0; !abandoned && i < BUFFER_COUNT(&self->claims, blob_claim); i++)
        if (claims[i].token != token)
            claims[kept++] = claims[i];
    if (kept > 0)
        buffer_resize(&self->claims, kept * sizeof *claims);
    else
        buffer_free(&self->claims);
}

void gc_claim(service *self, uint64_t token, const Drover__Submission *submission) {
    drop_claims(self, token);
    self->client_transfer_ms = self->time.now_ms;
    if (!submission)
        return;
    /* Each claim takes its token from the one before it. */
    drover_error unused;
    buffer_append(&self->claims, &(blob_claim){.token = token}, sizeof(blob_claim));
    service_check(self, !self->claims.failed && codec_each_blob(&submission->base, add_claim, &self->claims,
                                                                &unused) == DROVER_OK);
}

void gc_offer(service *self, const Drover__Blob *blob) {
    hash256 hash = codec_blob_hash(blob);
    buffer_append(&self->unused_blobs, &hash, blob ? sizeof hash : 0);
    service_check(self, !self->unused_blobs.failed);
}

static void end_collection(service *self) {
    if (!self->collection)
        return;
    buffer_free(&self->collection->doomed);
    arena_free(&self->collection->memory);
    free(self->collection);
    self->collection = NULL;
}

void gc_free(service *self) {
    end_collection(self);
    buffer_free(&self->claims);
}

static void list_blobs(service_task *task) {
    task->status = blob_store_list(task->options->blobs, &((listing *)task)->entries, &task->error);
}

static void choose(service *self, service_task *task) {
    struct collection *work = self->collection;
    text_table claimed = {0};
    drop_claims(self, 0);
    for (size_t i = 0; i < BUFFER_COUNT(&self->claims, blob_claim); i++)
        service_check(self, text_table_add(&claimed, &BUFFER_ITEMS(&self->claims, blob_claim)[i].hash,
                                           HASH_BYTES) != TABLE_NONE);
    garbage_rules rules = {.request = work->request,
                           .unix_ms = self->time.unix_ms,
                           .making_outputs = outputs_are_being_made(self),
                           .claimed = &claimed};
    work->doomed = ((listing *)task)->entries;
    ((listing *)task)->entries = (buffer){0};
    bool listed = task->status == DROVER_OK;
    work->chosen = listed && garbage_choose(self->store, &rules, &work->doomed, &work->memory, &work->reply,
                                            &task->error) == DROVER_OK;
    text_table_free(&claimed);
    if (!work->chosen) {
        service_refuse(self, &work->waiter,
                       listed ? DROVER__REFUSAL__CODE__INPUT : DROVER__REFUSAL__CODE__STORAGE, "%s",
                       task->error.message);
        end_collection(self);
    }
}

static void clear_listing(service_task *task) {
    buffer_free(&((listing *)task)->entries);
}

static const task_kind listing_kind = {list_blobs, choose, clear_listing};

void on_gc(service *self, const return_address *from, const Drover__Envelope *message) {
    struct collection *work = self->collection;
    drover_error unused;
    if (work && work->request->token == message->gc->token) {
        work->waiter = *from;
    } else if (self->backup && !message->gc->dry_run) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__FAILED,
                       "a backup is under way; try again when it has ended");
    } else if (!work && (work = self->collection = service_need(self, calloc(1, sizeof *work)))) {
        work->waiter = *from;
        work->request = service_need(self, codec_clone(&message->gc->base, &work->memory, &unused));
        task_add(self, &listing_kind, sizeof(listing), task_subject(0));
    }
}

/* Takes the last item off the list, or returns NULL. */
static const void *pop(buffer *list, void *item, size_t size) {
    if (list->size < size)
        return NULL;
    memcpy(item, list->data + list->size - size, size);
    buffer_resize(list, list->size - size);
    return item;
}

bool gc_advance(service *self) {
    drover_error err;
    hash256 hash;
    for (int i = 0; !self->backup && i < DELETIONS_PER_BATCH && pop(&self->unused_blobs, &hash, sizeof hash);
         i++)
        if (!store_blob_is_used(self->store, &hash) &&
            blob_store_remove(self->options.blobs, &hash, &err) != DROVER_OK)
            log_warning("%s", err.message);
    struct collection *work = self->collection;
    blob_store_entry entry;
    for (int i = 0; work && work->chosen && i < DELETIONS_PER_BATCH; i++) {
        if (!pop(&work->doomed, &entry, sizeof entry)) {
            service_send(self, &work->waiter, ENVELOPE(GC_REPLY, gc_reply, &work->reply));
            end_collection(self);
            work = NULL;
        } else if ((entry.corrupt || !store_blob_is_used(self->store, &entry.hash)) &&
                   blob_store_remove_entry(self->options.blobs, &entry, &err) != DROVER_OK) {
            log_warning("%s", err.message);
        }
    }
    return (work && work->chosen) || (!self->backup && self->unused_blobs.size > 0);
}
