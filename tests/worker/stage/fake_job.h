/* Stands in for the executor, so that a test decides when a stage is stopped and which helpers die.
 *
 * Helpers are threads. They run in lockstep with their leader, which receives nothing until they are all
 * idle: so what they contribute does not depend on the machine's load. */
#ifndef DROVER_TESTS_WORKER_STAGE_FAKE_JOB_H
#define DROVER_TESTS_WORKER_STAGE_FAKE_JOB_H

#include <pthread.h>

#include "worker/jobs/job.h"

enum { FAKE_MOST_HELPERS = 7, FAKE_MOST_FILES = 16 };

struct job_context {
    Drover__Job job;
    Drover__StageJob stage;
    const Drover__Result *parent;
    blob_store store;
    arena memory;
    char folder[PATH_MAX];
    drover_context *context;
    drover_model *model;

    Drover__Result result;
    Drover__File *files[FAKE_MOST_FILES];
    buffer lines;
    buffer saved_state;
    size_t saved_line_bytes, checkpoints;
    uint64_t saved_step;
    size_t polls_left; /* job_stopping turns true after this many calls. */

    job_context *leader;
    job_context *helpers[FAKE_MOST_HELPERS];
    size_t helper_count;
    uint64_t attempt, present[FAKE_MOST_HELPERS];
    buffer mailbox; /* job_message, each owning its data */
    void *lent;
    bool idle, gone;
    bool loses_weights; /* Those that it passes on never arrive, and it dies once it has done all else. */
    bool lost_weights;
    pthread_t thread;
    drover_status status;
    size_t sends, sums_sent; /* The second counts the messages that carry a gradient. */
    size_t last_send;        /* If not 0, a helper dies after this many messages, and nobody is told. */
};

/* Ten rows of unequal length on the tiny GPT-2, with dropout: three epochs of three updates, each of up to
 * four micro-batches, evaluated every second step. The test may change job->stage. */
job_context *fake_stage(void);
/* Makes its evaluation this long. */
void fake_set_eval_rows(job_context *job, size_t count);
void fake_free(job_context *job);

/* One attempt, which starts from the last checkpoint. */
drover_status fake_run(job_context *job);

/* A helper of the job as it now stands. It runs while the leader does. */
job_context *fake_add_helper(job_context *leader);

/* Of all the files of the result. */
hash256 fake_result_hash(const job_context *job);
const Drover__StageOutcome *fake_outcome(job_context *job);
/* The value of `key` in each metric line, in the job's memory. NaN where a line lacks it. */
const double *fake_metric(job_context *job, const char *key, size_t *count);

#endif
