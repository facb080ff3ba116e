/* Results and checkpoints: keeping them, finding them again by key, and recording the blobs they use. */
#include "coordinator/server/service_state.h"

#include "proto/job_key.h"

typedef struct {
    const service *self;
    store_job_id owner;
    buffer *missing;
    bool complete;
} blob_visit;

static drover_status use_blob(void *user, const Drover__Blob *blob, drover_error *err) {
    (void)err;
    const blob_visit *visit = user;
    hash256 hash = codec_blob_hash(blob);
    store_use_blob(visit->self->store, visit->owner, &hash);
    return DROVER_OK;
}

void results_use_blobs(service *self, store_job_id owner, const ProtobufCMessage *message) {
    drover_error unused;
    (void)codec_each_blob(message, use_blob, &(blob_visit){.self = self, .owner = owner}, &unused);
}

static drover_status note_if_missing(void *user, const Drover__Blob *blob, drover_error *err) {
    (void)err;
    blob_visit *visit = user;
    if (!blob_store_has(visit->self->options.blobs, blob)) {
        visit->complete = false;
        if (visit->missing)
            buffer_append(visit->missing, (const void *)&blob, sizeof(const Drover__Blob *));
    }
    return DROVER_OK;
}

bool results_have_blobs(const service *self, const ProtobufCMessage *message, buffer *missing) {
    drover_error unused;
    blob_visit visit = {.self = self, .missing = missing, .complete = true};
    (void)codec_each_blob(message, note_if_missing, &visit, &unused);
    return visit.complete;
}

bool results_read_job(service *self, store_job_id id, Drover__Job **job, Drover__Result ***parents) {
    *job = service_unpack(self, &drover__job__descriptor,
                          store_read_job_spec(self->store, id, &self->scratch), &self->scratch);
    *parents =
        *job ? (Drover__Result **)service_array(self, (*job)->n_parents, sizeof(Drover__Result *)) : NULL;
    bool whole = *parents != NULL;
    for (size_t i = 0; whole && i < (*job)->n_parents; i++) {
        const store_job *row =
            store_read_job(self->store, (store_job_id){id.run, (*job)->parents[i]}, &self->scratch);
        (*parents)[i] =
            row ? service_unpack(self, &drover__result__descriptor, row->outcome.result, &self->scratch)
                : NULL;
        whole = (*parents)[i] != NULL;
    }
    if (!whole)
        service_damaged(self, id.run);
    return whole;
}

/* False for a job whose results serve no other. */
static bool read_keys(service *self, store_job_id id, job_keys *keys) {
    Drover__Job *job;
    Drover__Result **parents;
    if (!results_read_job(self, id, &job, &parents) || !job->cacheable)
        return false;
    *keys = job_make_keys(job, (const Drover__Result *const *)parents);
    return true;
}

static void release_checkpoint_blobs(service *self, store_job_id id) {
    size_t count;
    const hash256 *blobs = store_release_blobs(self->store, id, &self->scratch, &count);
    if (count > 0) {
        buffer_append(&self->unused_blobs, blobs, count * sizeof *blobs);
        service_check(self, !self->unused_blobs.failed);
    }
}

static void forget_checkpoint(service *self, store_job_id id) {
    store_forget_checkpoint(self->store, id);
    release_checkpoint_blobs(self, id);
}

Drover__Checkpoint *results_read_checkpoint(service *self, store_job_id id, bool *dropped) {
    const store_checkpoint *saved = store_read_checkpoint(self->store, id, &self->scratch);
    Drover__Checkpoint *checkpoint =
        saved ? service_unpack(self, &drover__checkpoint__descriptor, saved->checkpoint, &self->scratch)
              : NULL;
    if (!checkpoint || results_have_blobs(self, &checkpoint->base, NULL))
        return checkpoint;
    run_log(self, id, NULL, "its checkpoint at step %llu is corrupt or missing, so it starts again",
            (unsigned long long)saved->step);
    forget_checkpoint(self, id);
    if (dropped)
        *dropped = true;
    return NULL;
}

static void keep_result(service *self, store_job_id id, const store_outcome *outcome,
                        const Drover__Result *result) {
    store_write_outcome(self->store, id, outcome);
    results_use_blobs(self, (store_job_id){id.run, STORE_WHOLE_RUN}, &result->base);
    if (store_read_checkpoint(self->store, id, &self->scratch))
        forget_checkpoint(self, id);
}

static bool is_ready(const service *self, store_job_id id) {
    core_job_view view;
    return core_view_job(self->core, id.run, id.index, &view) &&
           (view.record.state == CORE_JOB_QUEUED || view.record.state == CORE_JOB_RUNNING);
}

static void reuse_result(service *self, store_job_id id, const store_outcome *outcome,
                         const Drover__Result *result) {
    keep_result(self, id, outcome, result);
    run_log(self, id, NULL, "cached");
    effects_queue(self, (core_event){.kind = CORE_CACHED, .run = id.run, .job = id.index});
}

void results_accept(service *self, store_job_id id, const store_outcome *outcome,
                    const Drover__Result *result) {
    keep_result(self, id, outcome, result);
    size_t count = 0;
    const store_job_id *twins =
        outcome->reusable ? store_find_twins(self->store, id, &self->scratch, &count) : NULL;
    for (size_t i = 0; i < count; i++)
        if (is_ready(self, twins[i]))
            reuse_result(self, twins[i], outcome, result);
}

/* The job takes a copy, so that the blobs stay whatever becomes of the job that made them. */
static void inherit_checkpoint(service *self, store_job_id id, const hash256 *key) {
    const store_checkpoint *found = store_find_checkpoint(self->store, key, &self->scratch);
    if (!found || store_read_checkpoint(self->store, id, &self->scratch))
        return;
    const Drover__Checkpoint *checkpoint =
        service_unpack(self, &drover__checkpoint__descriptor, found->checkpoint, &self->scratch);
    if (checkpoint && results_have_blobs(self, &checkpoint->base, NULL)) {
        store_write_checkpoint(self->store, id, key,
                               &(store_checkpoint){.step = found->step, .checkpoint = found->checkpoint});
        results_use_blobs(self, id, &checkpoint->base);
        run_log(self, id, NULL, "takes up an earlier run's checkpoint, at step %llu",
                (unsigned long long)found->step);
    }
}

void results_look_up(service *self, store_job_id id) {
    job_keys keys;
    if (!is_ready(self, id) || !read_keys(self, id, &keys))
        return;
    store_write_job_key(self->store, id, &keys.result);
    const store_job *done = store_find_result(self->store, &keys.result, &self->scratch);
    const Drover__Result *result =
        done ? service_unpack(self, &drover__result__descriptor, done->outcome.result, &self->scratch) : NULL;
    if (result && results_have_blobs(self, &result->base, NULL))
        reuse_result(self, id, &done->outcome, result);
    else
        inherit_checkpoint(self, id, &keys.checkpoint);
}

void results_save_checkpoint(service *self, store_job_id id, uint64_t attempt,
                             const Drover__Checkpoint *checkpoint) {
    const store_checkpoint *saved = store_read_checkpoint(self->store, id, &self->scratch);
    /* An attempt that is behind what it was given could not use it, and began again. */
    if (saved && saved->attempt == attempt && saved->step >= checkpoint->step)
        return;
    job_keys keys;
    bool shared = read_keys(self, id, &keys);
    release_checkpoint_blobs(self, id);
    store_write_checkpoint(
        self->store, id, shared ? &keys.checkpoint : NULL,
        &(store_checkpoint){checkpoint->step, service_pack(self, &checkpoint->base), attempt});
    results_use_blobs(self, id, &checkpoint->base);
}
