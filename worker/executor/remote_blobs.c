/* The weights that a team's worker has not fetched: the engine reads its slices of them from the coordinator.
 * A path is REMOTE_PREFIX, the blob's hash, a slash and its size. */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "common/log.h"
#include "common/text.h"
#include "worker/executor/context.h"
#include "worker/team_inputs.h"

enum { HASH_DIGITS = HASH_TEXT_BYTES - 1 };

void job_file_path(const job_context *job, const Drover__File *file, char path[PATH_MAX]) {
    hash256 hash = codec_blob_hash(file->blob);
    char text[HASH_TEXT_BYTES];
    if (job->host->setup->join_path[0] && team_reads_in_place(job->assignment, file->blob) &&
        !blob_store_has(job_store(job), file->blob))
        snprintf(path, PATH_MAX, REMOTE_PREFIX "%s/%" PRIu64, hash_to_text(&hash, text), file->blob->size);
    else
        blob_store_path(job_store(job), &hash, path);
}

static drover_status parse(const char *path, hash256 *hash, Drover__Blob *blob, drover_error *err) {
    char digits[HASH_TEXT_BYTES];
    const char *name = path + strlen(REMOTE_PREFIX);
    *blob = (Drover__Blob)DROVER__BLOB__INIT;
    blob->hash = (ProtobufCBinaryData){HASH_BYTES, hash->bytes};
    if (snprintf(digits, sizeof digits, "%s", name) <= HASH_DIGITS || !hash_from_text(digits, hash) ||
        !text_to_u64(name + HASH_DIGITS + 1, &blob->size))
        return error_set(err, DROVER_ERROR_IO, "%s names no blob", path);
    return DROVER_OK;
}

static bool keep_going(void *context, uint64_t done_bytes, uint64_t total_bytes) {
    (void)done_bytes;
    (void)total_bytes;
    return !job_stopping(context);
}

/* The join file is read anew for each job, since the keys may have been rotated. */
static drover_status dial(job_context *job, drover_error *err) {
    join_file join;
    if (job->remote.client)
        return DROVER_OK;
    TRY(join_read(job->host->setup->join_path, &join, err));
    return blob_client_open(&join, &(blob_client_options){.progress = keep_going, .context = job},
                            &job->remote.client, err);
}

/* Whatever goes wrong here is no fault of the job's. */
static drover_status finish(drover_status status, drover_error *err) {
    return status == DROVER_OK || status == DROVER_ERROR_INTERRUPTED
               ? status
               : error_set(err, DROVER_ERROR_IO, "cannot fetch it: %s", err->message);
}

static drover_status measure(void *user, const char *path, uint64_t *size, drover_error *err) {
    (void)user;
    hash256 hash;
    Drover__Blob blob;
    TRY(parse(path, &hash, &blob, err));
    *size = blob.size;
    return DROVER_OK;
}

/* A slice has no hash of its own, so whoever reads one has the coordinator check the whole. */
static drover_status check_once(job_context *job, const Drover__Blob *blob, drover_error *err) {
    text_table *checked = &job->remote.checked;
    size_t before = text_table_count(checked);
    if (text_table_add(checked, blob->hash.data, HASH_BYTES) < before)
        return DROVER_OK;
    return blob_client_check(job->remote.client, blob, "the weights", err);
}

/* The engine's threads take turns, while the runner's own waits for them or is among them. */
static drover_status read_runs(void *user, const char *path, remote_runs runs, void *out, drover_error *err) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    job_context *job = ((executor *)user)->job;
    hash256 hash;
    Drover__Blob blob;
    TRY(parse(path, &hash, &blob, err));
    pthread_mutex_lock(&lock);
    drover_status status = dial(job, err);
    if (status == DROVER_OK)
        status = check_once(job, &blob, err);
    if (status == DROVER_OK)
        status = blob_client_read(job->remote.client, &blob, runs, out, err);
    job->remote.bytes += status == DROVER_OK ? runs.size * runs.count : 0;
    pthread_mutex_unlock(&lock);
    return finish(status, err);
}

remote_reader executor_remote_reader(executor *host) {
    return (remote_reader){measure, read_runs, host};
}

void job_hang_up(job_context *job) {
    char size[TEXT_NUMBER_BYTES];
    if (job->remote.bytes > 0)
        log_info("fetched %s of the model's weights", text_from_bytes(job->remote.bytes, size));
    blob_client_close(job->remote.client);
    job->remote.client = NULL;
    job->remote.bytes = 0;
}
