/* What a runner may ask of the executor, which implements this header. All calls belong to one thread.
 *
 * A runner's status decides the attempt. OK: the result is what it added. INPUT or FAILED: the job is bad and
 * is never tried again. INTERRUPTED: it is handed back at no cost. Anything else is this machine's fault, and
 * the job is tried again. */
#ifndef DROVER_WORKER_JOBS_JOB_H
#define DROVER_WORKER_JOBS_JOB_H

#include <drover/team.h>

#include "proto/blobs/store.h"
#include "proto/schemas/job.pb-c.h"

typedef struct job_context job_context;

/* The runners, one a kind. */
drover_status job_run_noop(job_context *job, drover_error *err);
drover_status job_run_command(job_context *job, drover_error *err);
drover_status job_run_stage(job_context *job, drover_error *err);
drover_status job_run_evaluation(job_context *job, drover_error *err);
drover_status job_run_sweep(job_context *job, drover_error *err);

/* ---- Inputs. worker/jobs/inputs.h builds on these. ---- */

/* Its kind's message is not NULL. */
const Drover__Job *job_spec(const job_context *job);
/* NULL past the last parent. */
const Drover__Result *job_parent(const job_context *job, size_t index);
const Drover__WorkerInfo *job_worker(const job_context *job);
/* Holds every blob of the job and its parents' files. Only for reading. */
const blob_store *job_store(const job_context *job);
/* Where the engine finds one of their files. A team's weights may lie at the coordinator: see
 * common/remote.h. */
void job_file_path(const job_context *job, const Drover__File *file, char path[PATH_MAX]);
/* Freed when the attempt ends. */
arena *job_memory(job_context *job);
/* An empty folder, made on first use and removed when the attempt ends. */
drover_status job_folder(job_context *job, const char **path, drover_error *err);

/* Under tensor parallelism, the members of which this attempt is the captain. Its size is 1 without any. */
drover_team job_team(job_context *job);

/* The executor's model, held by job_team, with all the worker's threads and nothing attached. It stays loaded
 * for later jobs. The executor detaches whatever the runner leaves attached, without reading it. */
drover_status job_open_model(job_context *job, const Drover__Model *spec, drover_model **model,
                             drover_error *err);
/* The rows of a blob of Examples, until the next call. They too stay loaded, or every shard of a dataset
 * would read all of it. */
drover_status job_open_examples(job_context *job, const Drover__Blob *blob, const drover_example **rows,
                                size_t *count, drover_error *err);
/* Frees those rows, and that model with its threads, as a runner must before it forks or measures memory. */
void job_unload(job_context *job);

/* ---- The result ---- */

drover_status job_add_bytes(job_context *job, const char *name, const void *data, size_t size,
                            drover_error *err);
/* One of the job's own blobs, or of its parents'. */
drover_status job_add_blob(job_context *job, const char *name, const Drover__Blob *blob, drover_error *err);
drover_status job_add_file(job_context *job, const char *name, const char *path, drover_error *err);
/* A sentence for the summary's warnings. */
void job_note(job_context *job, const char *format, ...) PRINTF_LIKE(2, 3);
/* One metric line: a JSON object, without its line feed. It is kept with the next checkpoint or the result.
 */
drover_status job_add_line(job_context *job, const char *line, drover_error *err);

/* ---- While it runs. What a runner logs goes to the run's log. ---- */

/* Cheap enough to call at every step. The last is kept with the result. */
void job_progress(job_context *job, const Drover__Progress *progress);
/* Whether the runner should checkpoint, if it can, and return DROVER_ERROR_INTERRUPTED. Cheap. */
bool job_stopping(job_context *job);

/* Opens the file for a checkpoint's state, which may be of any size. Pass it on, or abandon it. */
drover_status job_begin_state(job_context *job, file_writer *state, drover_error *err);
/* Hands the state and the lines so far to the agent, which uploads them while the runner goes on. */
drover_status job_checkpoint(job_context *job, uint64_t step, file_writer *state, drover_error *err);
/* Makes the state part of the result, for a later job to go on from. `state` is NULL if there is none. */
drover_status job_pause(job_context *job, uint64_t step, double loss, file_writer *state, drover_error *err);
/* Finds the state to resume from, and keeps its lines. `*step` is 0 if there is none. */
drover_status job_resume(job_context *job, uint64_t *step, char path[PATH_MAX], drover_error *err);
/* Undoes job_resume, for a runner that must start again. */
void job_drop_checkpoint(job_context *job);

/* ---- A shared job's team. From one member to another, each message arrives once, whole and in order, for as
 * long as both attempts live. What an attempt has not delivered when it ends is dropped. ---- */

/* Its address in the team. */
uint64_t job_attempt(const job_context *job);
/* On a helper, its leader's attempt; otherwise 0. A helper serves until job_stopping, and has no result. */
uint64_t job_leader(const job_context *job);
/* The attempts of the team's helpers at present. The array lasts until the next call of any job_ function. */
const uint64_t *job_helpers(job_context *job, size_t *count);

#define JOB_MESSAGE_HEAD_BYTES 64

typedef struct {
    uint64_t from; /* Set on receipt. */
    uint64_t step;
    uint32_t micro_batch;
    const void *data; /* Of any size. Received data is aligned for floats, and lent until the next receive. */
    size_t size;
    const void *head; /* For sending: up to JOB_MESSAGE_HEAD_BYTES, which arrive as the start of the data. */
    size_t head_size;
} job_message;

/* Never waits for a recipient, which need not have started: the worker keeps one copy until all have it. */
drover_status job_send(job_context *job, const uint64_t *to, size_t to_count, const job_message *message,
                       drover_error *err);

/* Takes the oldest message that is wanted, or with NULL any; the others stay queued. Returns false at the
 * time-out, which may be 0, or early if the job is stopping. */
typedef bool job_message_filter(void *user, const job_message *message);
bool job_receive_if(job_context *job, job_message_filter *wanted, void *user, int timeout_ms,
                    job_message *message);

static inline bool job_message_is_from(void *attempt, const job_message *message) {
    return message->from == *(const uint64_t *)attempt;
}

/* The clock_now_ms at which the job last read from that member, if only part of a message; or 0. */
int64_t job_heard_ms(const job_context *job, uint64_t from);

#endif
