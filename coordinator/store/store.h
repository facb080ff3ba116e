/* The coordinator's durable state: one SQLite connection, and one transaction for each batch of events.
 *
 * Invariants:
 * - The first write opens a transaction, and reads see it. Nothing lasts until store_commit succeeds.
 * - The store keeps its first error. From then on writes do nothing, reads find nothing and the commit fails,
 *   so a batch needs one check, at its end, and can never be committed in part.
 * - A database of a newer version is refused and left as it is.
 *
 * Messages are opaque bytes here. Writes borrow their arguments. Reads copy into the caller's arena, and give
 * "" for text that is not there. A store belongs to one thread. */
#ifndef DROVER_COORDINATOR_STORE_STORE_H
#define DROVER_COORDINATOR_STORE_STORE_H

#include "common/arena.h"
#include "common/buffer.h"
#include "common/hash.h"
#include "coordinator/core/core.h"
#include "proto/transport/keys.h"

#define STORE_VERSION 2
#define STORE_IN_MEMORY ":memory:"

typedef struct state_store state_store;

typedef struct {
    const uint8_t *data; /* NULL for none */
    size_t size;
} store_bytes;

/* Creates the database, readable by its owner alone, or brings it up to this version. */
drover_status store_open(const char *path, state_store **store, drover_error *err);

typedef enum {
    STORE_CREATE,   /* as store_open */
    STORE_EXISTING, /* a database that is missing or has no tables is DROVER_ERROR_FAILED, and stays as it is
                     */
    STORE_OFFLINE, /* the same, for a sole user on a disk that may be full: nothing is written before a commit
                    */
    STORE_READ_ONLY, /* beside its coordinator */
} store_mode;

drover_status store_open_as(const char *path, store_mode mode, state_store **store, drover_error *err);

/* Whether a statfs type is one on which the write-ahead log is unsafe, and a rollback journal is used. */
bool store_is_network_file_system(uint32_t type);

/* Drops what was not committed. */
void store_close(state_store *store);

/* Durable on success. On failure the batch is rolled back, and the error stays. */
drover_status store_commit(state_store *store, drover_error *err);

/* Drops what was not committed and forgets the error, as a restart would. */
void store_rollback(state_store *store);

/* The writes between these two are seen by reads, and then undone. */
void store_begin_trial(state_store *store);
void store_end_trial(state_store *store);

/* Spoils the batch for a cause outside the store. */
void store_fail(state_store *store, const drover_error *cause);
bool store_failed(const state_store *store);
drover_status store_status(const state_store *store, drover_error *err);

/* ---- Settings and keys ---- */

int64_t store_read_setting(state_store *store, const char *name); /* 0 if unset */
void store_write_setting(state_store *store, const char *name, int64_t value);

typedef struct {
    key_role role; /* KEY_ROLE_NONE for the coordinator's own */
    curve_key secret;
    int64_t expires_ms; /* 0 for the current key of its role */
} store_key;

/* The current ones, then those that have not yet expired, newest first. */
store_key *store_read_keys(state_store *store, int64_t unix_ms, arena *memory, size_t *count);

/* Makes `secret` the role's key. No earlier one outlasts `expires_ms`. */
void store_replace_key(state_store *store, key_role role, const curve_key *secret, int64_t expires_ms);

/* ---- Worker processes that were told to drain ---- */

void store_write_drain(state_store *store, uint64_t session, bool draining);
bool store_is_draining(state_store *store, uint64_t session);

/* ---- Runs ---- */

/* These numbers are stored. Version 1 did not record it. */
typedef enum { STORE_FROM_UNKNOWN = 0, STORE_FROM_RUN = 1, STORE_FROM_SUBMIT = 2 } store_origin;

/* These numbers are stored, and are those of RunStatus.State. */
typedef enum {
    STORE_RUN_RUNNING = 0,
    STORE_RUN_FINISHING = 1,
    STORE_RUN_SUCCEEDED = 2,
    STORE_RUN_FAILED = 3,
    STORE_RUN_CANCELLED = 4,
} store_run_state;

typedef struct {
    uint64_t id;
    uint64_t token;
    hash256 digest; /* of the submission */
    const char *name;
    uint32_t job_count;
    int64_t submitted_ms;
    const char *owner;
    int32_t priority;
    store_origin origin;
    /* These change: */
    store_run_state state;
    const char *error;
    int64_t ended_ms;
    store_bytes counts; /* once its jobs are over */
} store_run;

static inline bool store_run_has_ended(const store_run *run) {
    return run->state >= STORE_RUN_SUCCEEDED;
}

/* Sets run->id, which no earlier run had. */
void store_add_run(state_store *store, store_run *run, store_bytes submission);
void store_update_run(state_store *store, const store_run *run);
void store_write_outputs(state_store *store, uint64_t run, store_bytes outputs);

/* With its jobs, attempts, checkpoints, log and uses of blobs. */
void store_forget_run(state_store *store, uint64_t run);

store_run *store_read_run(state_store *store, uint64_t run, arena *memory); /* or NULL */
uint64_t store_find_token(state_store *store, uint64_t token);              /* its run, or 0 */

/* Oldest first: every run that has not ended, and the latest `ended` of the others. */
store_run *store_read_runs(state_store *store, uint32_t ended, arena *memory, size_t *count);
store_bytes store_read_submission(state_store *store, uint64_t run, arena *memory);
store_bytes store_read_outputs(state_store *store, uint64_t run, arena *memory);

/* ---- Jobs ---- */

typedef struct {
    uint64_t run;
    uint32_t index;
} store_job_id;

/* What an attempt left behind. */
typedef struct {
    const char *worker;
    uint64_t elapsed_us;
    const char *error;
    store_bytes progress;
    store_bytes result;
    bool reusable; /* the result answers for any job with the same key */
} store_outcome;

typedef struct {
    store_job_id id;
    const char *name;
    core_job_record record;
    store_outcome outcome;
    store_bytes spec;
} store_job;

void store_add_job(state_store *store, store_job_id job, const char *name, store_bytes spec);

void store_write_record(state_store *store, store_job_id job, core_job_record record);
void store_write_outcome(state_store *store, store_job_id job, const store_outcome *outcome);
void store_write_job_key(state_store *store, store_job_id job, const hash256 *key);

store_job *store_read_job(state_store *store, store_job_id job, arena *memory); /* or NULL */
store_bytes store_read_job_spec(state_store *store, store_job_id job, arena *memory);
char *store_read_job_name(state_store *store, store_job_id job, arena *memory); /* "" if there is no job */
store_job *store_read_jobs(state_store *store, store_job_id first, uint32_t most, arena *memory,
                           size_t *count);
store_job *store_find_failure(state_store *store, uint64_t run, arena *memory);      /* the first, or NULL */
store_job *store_find_result(state_store *store, const hash256 *key, arena *memory); /* reusable, or NULL */

/* The unfinished jobs that have this one's key. */
store_job_id *store_find_twins(state_store *store, store_job_id job, arena *memory, size_t *count);

/* ---- Attempts ---- */

typedef struct {
    uint64_t id;
    store_job_id job;
    uint64_t session;
    uint32_t slot;
    const char *worker;
    const char *host;
    int64_t started_ms;
    int64_t ended_ms;
    core_ending ending; /* 0 while it is live */
    const char *error;
} store_attempt;

void store_add_attempt(state_store *store, const store_attempt *attempt);

/* Reads id, ended_ms, ending and error; and started_ms unless it is 0. */
void store_end_attempt(state_store *store, const store_attempt *attempt);
void store_forget_attempt(state_store *store, uint64_t attempt);

/* These are in the order in which they began. */
store_attempt *store_read_live_attempts(state_store *store, uint64_t run, arena *memory, size_t *count);
/* Those of the run's first `jobs`, and any other that did not succeed. */
store_attempt *store_read_attempts(state_store *store, uint64_t run, uint32_t jobs, arena *memory,
                                   size_t *count);

/* ---- Checkpoints: a job has at most one ---- */

typedef struct {
    uint64_t step;
    store_bytes checkpoint;
    uint64_t attempt; /* that saved it; 0 if it was inherited */
} store_checkpoint;

/* `key` may be NULL, for a job whose checkpoint no other may use. */
void store_write_checkpoint(state_store *store, store_job_id job, const hash256 *key,
                            const store_checkpoint *checkpoint);
void store_forget_checkpoint(state_store *store, store_job_id job);
store_checkpoint *store_read_checkpoint(state_store *store, store_job_id job, arena *memory); /* or NULL */

/* The furthest that any job with this key has come, or NULL. */
store_checkpoint *store_find_checkpoint(state_store *store, const hash256 *key, arena *memory);

/* ---- Uses of blobs. The owner is a job, for its checkpoint, or a run with STORE_WHOLE_RUN as the index.
 * ---- */

#define STORE_WHOLE_RUN UINT32_MAX

void store_use_blob(state_store *store, store_job_id owner, const hash256 *blob);

/* Ends the uses of a job, or of a run and all its jobs, and returns the blobs. Others may still use them. */
hash256 *store_release_blobs(state_store *store, store_job_id owner, arena *memory, size_t *count);

/* Every blob that anything uses, once. */
hash256 *store_read_used_blobs(state_store *store, arena *memory, size_t *count);

/* True after an error, so that nothing is deleted on its word. */
bool store_blob_is_used(state_store *store, const hash256 *blob);

/* ---- The log of each run ---- */

typedef struct {
    uint64_t sequence; /* this and the job's name are set by reading */
    const char *job;
    int64_t at_ms;
    const char *worker;
    const char *text;
} store_log_entry;

/* The entry gets the name that `job` has in the store. */
void store_add_log(state_store *store, store_job_id job, const store_log_entry *entry);
store_log_entry *store_read_log(state_store *store, uint64_t run, uint64_t after, uint32_t most,
                                arena *memory, size_t *count);

#endif
