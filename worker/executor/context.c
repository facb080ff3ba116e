/* A job's inputs and result. */
#include "worker/executor/context.h"

#include <drover/adapter.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "worker/agent/agent.h"

#define MAX_NOTES 64

const Drover__Job *job_spec(const job_context *job) {
    return job->assignment->job;
}

const Drover__Result *job_parent(const job_context *job, size_t index) {
    return index < job->assignment->n_parents ? job->assignment->parents[index] : NULL;
}

const Drover__WorkerInfo *job_worker(const job_context *job) {
    return job->host->setup->worker;
}

const blob_store *job_store(const job_context *job) {
    return &job->host->store;
}

arena *job_memory(job_context *job) {
    return &job->memory;
}

drover_status job_folder(job_context *job, const char **path, drover_error *err) {
    *path = job->host->setup->job_folder;
    if (job->has_folder)
        return DROVER_OK;
    TRY(file_remove_tree(*path, err));
    job->has_folder = true;
    return file_make_folders(*path, err);
}

void job_free(job_context *job) {
    drover_error ignored;
    if (job->host->model && drover_model_attach(job->host->model, NULL, 0, NULL, &ignored) != DROVER_OK)
        executor_unload(job->host);
    if (job->has_folder)
        file_remove_tree(job->host->setup->job_folder, &ignored);
    buffer *buffers[] = {&job->files, &job->notes, &job->pieces, &job->lines, &job->helpers};
    for (size_t i = 0; i < ARRAY_COUNT(buffers); i++)
        buffer_free(buffers[i]);
    mailbox_free(&job->mail);
    mailbox_free(&job->replies);
    text_table_free(&job->remote.checked);
    arena_free(&job->progress_memory);
    arena_free(&job->memory);
}

/* ---- The result ---- */

drover_status job_add_blob(job_context *job, const char *name, const Drover__Blob *blob, drover_error *err) {
    Drover__File *file = codec_new_file(&job->memory, name, blob);
    buffer_append(&job->files, &file, sizeof file);
    return file ? buffer_status(&job->files, err) : error_memory(err);
}

drover_status job_add_bytes(job_context *job, const char *name, const void *data, size_t size,
                            drover_error *err) {
    Drover__Blob *blob;
    TRY(blob_store_put(job_store(job), data, size, &job->memory, &blob, err));
    return job_add_blob(job, name, blob, err);
}

drover_status job_add_file(job_context *job, const char *name, const char *path, drover_error *err) {
    hash256 hash;
    uint64_t size;
    char stored[PATH_MAX];
    TRY(hash_file(path, &hash, &size, err));
    TRY(file_copy(path, blob_store_path(job_store(job), &hash, stored), 0666, err));
    Drover__Blob *blob = codec_new_blob(&job->memory, &hash, size);
    return blob ? job_add_blob(job, name, blob, err) : error_memory(err);
}

void job_note(job_context *job, const char *format, ...) {
    buffer text = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&text, format, args);
    va_end(args);
    size_t count = BUFFER_COUNT(&job->notes, char *);
    char *note = count < MAX_NOTES ? arena_strdup(&job->memory, buffer_text(&text))
                 : count == MAX_NOTES
                     ? arena_printf(&job->memory, "its notes after the first %d are left out", MAX_NOTES)
                     : NULL;
    if (note)
        buffer_append(&job->notes, &note, sizeof note);
    buffer_free(&text);
}

drover_status job_add_line(job_context *job, const char *line, drover_error *err) {
    buffer_printf(&job->lines, "%s\n", line);
    return buffer_status(&job->lines, err);
}

/* Every checkpoint names all the pieces, so they are kept few: a new one takes in this attempt's earlier ones
 * until the one before it is twice its size. */
drover_status job_store_lines(job_context *job, drover_error *err) {
    if (job->lines.size == job->stored_bytes)
        return DROVER_OK;
    Drover__Blob *const *pieces = BUFFER_ITEMS(&job->pieces, Drover__Blob *);
    size_t kept = BUFFER_COUNT(&job->pieces, Drover__Blob *), start = job->stored_bytes;
    while (start > 0 && pieces[kept - 1]->size < 2 * (job->lines.size - start))
        start -= pieces[--kept]->size;
    Drover__Blob *piece;
    TRY(blob_store_put(job_store(job), job->lines.data + start, job->lines.size - start, &job->memory, &piece,
                       err));
    buffer_resize(&job->pieces, kept * sizeof piece);
    buffer_append(&job->pieces, &piece, sizeof piece);
    job->stored_bytes = job->lines.size;
    return buffer_status(&job->pieces, err);
}

drover_status job_make_result(job_context *job, Drover__Result **result, drover_error *err) {
    TRY(job_store_lines(job, err));
    const Drover__Needs *needs = job_spec(job)->needs;
    bool mixed =
        job->mixed_numerics || (needs && needs->numerics && needs->numerics != DROVER_NUMERICS_VERSION);
    if (mixed)
        job_note(job, "it was begun under an earlier numerics version, so it is not cached, and a new run "
                      "may give other bytes");
    Drover__Result *made = *result = CODEC_NEW(&job->memory, Result, result);
    if (!made || job->memory.failed || job->notes.failed)
        return error_memory(err);
    made->files = BUFFER_ITEMS(&job->files, Drover__File *);
    made->n_files = BUFFER_COUNT(&job->files, Drover__File *);
    if (made->n_files > 1)
        codec_sort_files(made->files, made->n_files);
    made->lines = BUFFER_ITEMS(&job->pieces, Drover__Blob *);
    made->n_lines = BUFFER_COUNT(&job->pieces, Drover__Blob *);
    made->notes = BUFFER_ITEMS(&job->notes, char *);
    made->n_notes = BUFFER_COUNT(&job->notes, char *);
    made->uncacheable = mixed;
    made->pause = job->pause;
    if (drover__result__get_packed_size(made) > AGENT_MAX_RESULT_BYTES)
        return error_set(err, DROVER_ERROR_FAILED,
                         "the list of its %zu files takes over %zu MiB; put them in an archive",
                         made->n_files, AGENT_MAX_RESULT_BYTES >> 20);
    return DROVER_OK;
}
