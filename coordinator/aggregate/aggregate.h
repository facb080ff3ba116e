/* A run's results as the files of its output folder, each a blob. It touches only the blob store, so it can
 * run on any thread, and it works on an unfinished run too. */
#ifndef DROVER_COORDINATOR_AGGREGATE_AGGREGATE_H
#define DROVER_COORDINATOR_AGGREGATE_AGGREGATE_H

#include "proto/blobs/store.h"
#include "proto/schemas/wire.pb-c.h"

/* Past this many jobs a timeline is no use to a reader, and costs the coordinator much memory. */
enum { AGGREGATE_TIMELINE_JOBS = 5000 };

typedef struct {
    const char *worker;
    const char *outcome; /* "succeeded", "failed", "lost", "returned", "cancelled", "running", ... */
    uint64_t started_unix_ms, ended_unix_ms; /* The end is 0 while it runs. */
} aggregate_attempt;

typedef struct {
    const Drover__Job *job;
    Drover__JobStatus__State state;
    bool cached;
    const Drover__Result *result;         /* Not NULL exactly when it succeeded. */
    const Drover__Result *remains;        /* What a failed job had added before it failed, or NULL. */
    const Drover__Checkpoint *checkpoint; /* The last of a job that has not succeeded, or NULL. */
    const char *error;                    /* Or NULL. */
    const aggregate_attempt *attempts;    /* Past the timeline's jobs, all but one that succeeded. */
    size_t attempt_count;
} aggregate_job;

typedef struct {
    const Drover__Submission *submission;
    /* Its state is the one to write: SUCCEEDED, FAILED or CANCELLED, or else it is still running. Its lists
     * of jobs are not read. */
    const Drover__RunStatus *status;
    const aggregate_job *jobs;
    size_t job_count;
    const blob_store *store;
} aggregate_input;

typedef struct {
    Drover__File **files; /* In order of name. */
    size_t count;
    /* Not NULL if results were refused, as when a shard is foreign. The summary says so, and the run fails.
     */
    const char *refusal;
    arena memory;
} aggregate_output;

/* Fails only for lack of memory or if the store does; `*output` is then {0}. */
drover_status aggregate_run(const aggregate_input *input, aggregate_output *output, drover_error *err);
void aggregate_free(aggregate_output *output);

#endif
