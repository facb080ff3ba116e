/* A job's checkpoints. The runner only writes the state: a thread hashes and flushes it while the job goes
 * on. One is sealed at a time, so that they cannot pile up behind a slow disk. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"
#include "worker/executor/context.h"

struct checkpoint_sealing {
    pthread_t thread;
    atomic_bool done;
    const blob_store *store;
    file_writer state;
    Drover__Checkpoint *checkpoint;
    arena memory;
    drover_status status;
    drover_error err;
};

/* The job's folder is beside the store, so a rename makes the file a blob. It is also cleared after a crash.
 */
drover_status job_begin_state(job_context *job, file_writer *state, drover_error *err) {
    const char *folder;
    char path[PATH_MAX];
    TRY(job_folder(job, &folder, err));
    TRY(path_join(path, folder, "checkpoint", err));
    return file_begin(state, path, 0666, err);
}

/* All of a checkpoint but its state. */
static drover_status describe(job_context *job, uint64_t step, arena *memory, Drover__Checkpoint **made,
                              drover_error *err) {
    TRY(job_store_lines(job, err));
    Drover__Checkpoint checkpoint = DROVER__CHECKPOINT__INIT;
    checkpoint.step = step;
    checkpoint.lines = BUFFER_ITEMS(&job->pieces, Drover__Blob *);
    checkpoint.n_lines = BUFFER_COUNT(&job->pieces, Drover__Blob *);
    checkpoint.numerics = job->mixed_numerics ? 0 : DROVER_NUMERICS_VERSION;
    *made = codec_clone(&checkpoint.base, memory, err);
    return *made ? DROVER_OK : error_status(err);
}

static drover_status store_state(const blob_store *store, file_writer *state, arena *memory,
                                 Drover__Blob **blob, drover_error *err) {
    hash256 hash;
    uint64_t size;
    TRY(hash_file(state->temporary, &hash, &size, err));
    if (!(*blob = codec_new_blob(memory, &hash, size)))
        return error_memory(err);
    blob_store_path(store, &hash, state->path);
    return file_commit(state, err);
}

static void *seal(void *user) {
    struct checkpoint_sealing *work = user;
    work->status =
        store_state(work->store, &work->state, &work->memory, &work->checkpoint->state, &work->err);
    file_abandon(&work->state);
    atomic_store(&work->done, true);
    return NULL;
}

void job_send_checkpoint(job_context *job, bool wait) {
    struct checkpoint_sealing *work = job->sealing;
    /* Waking, since an executor that uses no CPU at all is taken for frozen. */
    while (work && wait && !atomic_load(&work->done))
        clock_sleep_ms(1);
    if (!work || !atomic_load(&work->done))
        return;
    pthread_join(work->thread, NULL);
    job->sealing = NULL;
    if (work->status == DROVER_OK)
        executor_send(job->host, CHANNEL_MESSAGE(CHECKPOINT, .checkpoint = work->checkpoint));
    else
        log_warning("cannot save a checkpoint: %s", work->err.message);
    arena_free(&work->memory);
    free(work);
}

static drover_status begin_sealing(job_context *job, uint64_t step, struct checkpoint_sealing *work,
                                   drover_error *err) {
    TRY(describe(job, step, &work->memory, &work->checkpoint, err));
    if (pthread_create(&work->thread, NULL, seal, work) != 0)
        return error_set(err, DROVER_ERROR_IO, "cannot start a thread");
    return DROVER_OK;
}

drover_status job_checkpoint(job_context *job, uint64_t step, file_writer *state, drover_error *err) {
    job_send_checkpoint(job, true);
    struct checkpoint_sealing *work = malloc(sizeof *work);
    if (work)
        *work = (struct checkpoint_sealing){.store = job_store(job), .state = *state};
    drover_status status = work ? begin_sealing(job, step, work, err) : error_memory(err);
    if (status == DROVER_OK) {
        job->sealing = work;
        state->fd = -1;
    } else if (work) {
        arena_free(&work->memory);
        free(work);
    }
    file_abandon(state);
    return status;
}

drover_status job_pause(job_context *job, uint64_t step, double loss, file_writer *state, drover_error *err) {
    Drover__Pause *pause = job->pause = CODEC_NEW(&job->memory, Pause, pause);
    drover_status status = pause ? DROVER_OK : error_memory(err);
    if (pause) {
        pause->step = step;
        pause->loss = loss;
    }
    if (!state)
        return status;
    if (pause && (status = describe(job, step, &job->memory, &pause->checkpoint, err)) == DROVER_OK)
        status = store_state(job_store(job), state, &job->memory, &pause->checkpoint->state, err);
    file_abandon(state);
    return status;
}

/* A corrupt state is set aside and fails the attempt. Whoever has another copy then brings it again, and a
 * coordinator that has none drops the checkpoint. */
drover_status job_resume(job_context *job, uint64_t *step, char path[PATH_MAX], drover_error *err) {
    const Drover__Checkpoint *checkpoint = job->assignment->checkpoint;
    *step = 0;
    if (!checkpoint || !checkpoint->state)
        return DROVER_OK;
    for (size_t i = 0; i <= checkpoint->n_lines; i++) {
        const Drover__Blob *blob = i < checkpoint->n_lines ? checkpoint->lines[i] : checkpoint->state;
        hash256 hash = codec_blob_hash(blob);
        bool sound;
        blob_store_path(job_store(job), &hash, path);
        if (blob_store_verify(job_store(job), blob, &sound, err) != DROVER_OK)
            return error_set(err, DROVER_ERROR_IO, "cannot read a blob: %s", err->message);
        if (!sound)
            return error_set(err, DROVER_ERROR_IO, "%s: the blob is corrupt or missing", path);
    }
    buffer_free(&job->pieces);
    if (checkpoint->n_lines > 0)
        buffer_append(&job->pieces, checkpoint->lines, checkpoint->n_lines * sizeof checkpoint->lines[0]);
    job->mixed_numerics = checkpoint->numerics != DROVER_NUMERICS_VERSION;
    *step = checkpoint->step;
    return buffer_status(&job->pieces, err);
}

void job_drop_checkpoint(job_context *job) {
    buffer_free(&job->pieces);
    job->mixed_numerics = false;
}
