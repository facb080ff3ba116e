/* Forgetting runs, and deleting the blobs that nothing uses. Deleting waits for the commit. */
#include "coordinator/server/service_state.h"

#include "common/log.h"

/* A blob is uploaded before the message that names it, so a young one may be about to get a use. */
#define YOUNG_MS 3600000

void gc_delete_unused_blobs(service *self) {
    const hash256 *hashes = BUFFER_ITEMS(&self->unused_blobs, hash256);
    for (size_t i = 0; i < BUFFER_COUNT(&self->unused_blobs, hash256); i++) {
        drover_error err;
        if (!store_blob_is_used(self->store, &hashes[i]) &&
            blob_store_remove(self->options.blobs, &hashes[i], &err) != DROVER_OK)
            log_warning("%s", err.message);
    }
    buffer_free(&self->unused_blobs);
}

static bool is_named(const Drover__GcRequest *request, uint64_t run) {
    for (size_t i = 0; i < request->n_forget; i++)
        if (request->forget[i] == run)
            return true;
    return false;
}

/* Returns the time before which no work in progress can have made a blob. */
static int64_t forget_runs(service *self, const Drover__GcRequest *request, Drover__GcReply *reply) {
    int64_t quiet_before_ms = outputs_are_being_made(self) ? self->time.unix_ms - YOUNG_MS : INT64_MAX;
    uint32_t ended_kept = 0;
    size_t count;
    const store_run *runs = store_read_runs(self->store, UINT32_MAX, &self->scratch, &count);
    while (count-- > 0) {
        const store_run *run = &runs[count];
        if (!store_run_has_ended(run)) {
            int64_t young_ms = self->time.unix_ms - YOUNG_MS;
            int64_t since_ms = run->submitted_ms > young_ms ? run->submitted_ms : young_ms;
            quiet_before_ms = since_ms < quiet_before_ms ? since_ms : quiet_before_ms;
            reply->runs_kept++;
        } else if (ended_kept < request->keep_runs && !is_named(request, run->id)) {
            ended_kept++;
            reply->runs_kept++;
        } else {
            store_forget_run(self->store, run->id);
            reply->runs_forgotten++;
        }
    }
    return quiet_before_ms;
}

static void collect(service *self, const Drover__GcRequest *request, const buffer *listing,
                    Drover__GcReply *reply) {
    /* File times are coarser than the clock. */
    int64_t quiet_before_ms = forget_runs(self, request, reply) - 20;
    for (size_t i = 0; i < BUFFER_COUNT(listing, blob_store_entry); i++) {
        const blob_store_entry *entry = &BUFFER_ITEMS(listing, blob_store_entry)[i];
        int64_t spared_from_ms = entry->partial ? self->time.unix_ms - YOUNG_MS : quiet_before_ms;
        if (entry->modified_unix_ms >= spared_from_ms || store_blob_is_used(self->store, &entry->hash))
            continue;
        reply->blobs_deleted++;
        reply->bytes_freed += entry->stored_bytes;
        if (!request->dry_run)
            buffer_append(&self->unused_blobs, &entry->hash, sizeof entry->hash);
    }
    service_check(self, !self->unused_blobs.failed);
}

static bool may_forget_named_runs(service *self, const return_address *from,
                                  const Drover__GcRequest *request) {
    for (size_t i = 0; i < request->n_forget; i++) {
        const store_run *run = store_read_run(self->store, request->forget[i], &self->scratch);
        if (run && !store_run_has_ended(run)) {
            service_refuse(self, from, DROVER__REFUSAL__CODE__INPUT,
                           "run %llu has not ended: cancel it first", (unsigned long long)run->id);
            return false;
        }
    }
    return true;
}

void on_gc(service *self, const return_address *from, const Drover__Envelope *message) {
    const Drover__GcRequest *request = message->gc;
    if (!may_forget_named_runs(self, from, request))
        return;
    drover_error err;
    buffer listing = {0};
    if (blob_store_list(self->options.blobs, &listing, &err) != DROVER_OK) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__STORAGE, "%s", err.message);
    } else {
        Drover__GcReply reply = DROVER__GC_REPLY__INIT;
        if (request->dry_run)
            store_begin_trial(self->store);
        collect(self, request, &listing, &reply);
        if (request->dry_run)
            store_end_trial(self->store);
        service_send(self, from, ENVELOPE(GC_REPLY, gc_reply, &reply));
    }
    buffer_free(&listing);
}
