/* The state behind worker/jobs/job.h, for the executor's own files. */
#ifndef DROVER_WORKER_EXECUTOR_CONTEXT_H
#define DROVER_WORKER_EXECUTOR_CONTEXT_H

#include <signal.h>

#include "worker/executor/channel.h"
#include "worker/executor/mailbox.h"
#include "worker/jobs/job.h"

/* What lasts from job to job. */
typedef struct {
    channel link;
    const Drover__ExecutorSetup *setup;
    blob_store store;
    volatile sig_atomic_t *signalled; /* set by a signal that asks the present job to stop */
    drover_context *engine;
    drover_model *model;
    hash256 model_key;
    struct {
        hash256 blob;
        arena memory;
        drover_example *rows;
        size_t count;
    } examples;
} executor;

struct job_context {
    executor *host;
    const Drover__Assignment *assignment;
    arena memory;
    bool has_folder;

    buffer files;                       /* Drover__File * */
    buffer notes;                       /* char * */
    buffer pieces;                      /* Drover__Blob *: the metric lines that are stored */
    buffer lines;                       /* all of this attempt's */
    size_t stored_bytes;                /* of `lines`, which the last pieces hold */
    struct checkpoint_sealing *sealing; /* the checkpoint that has yet to be sent, if any */
    bool mixed_numerics;                /* it was resumed from another version's checkpoint */
    Drover__Pause *pause;

    Drover__Progress *progress;
    arena progress_memory;
    bool progress_unsent;
    int64_t progress_sent_ms, listened_ms;

    bool stopping;
    buffer helpers; /* uint64_t */
    mailbox mail;
};

/* Sends, and waits until the socket has taken it all. */
void executor_send(executor *host, const Drover__ExecutorMessage *message);
void executor_unload(executor *host);

/* Sends the last progress, unless some was sent a moment ago. */
void job_flush_progress(job_context *job);
/* Makes blobs of the metric lines that are not yet in `pieces`. */
drover_status job_store_lines(job_context *job, drover_error *err);
/* Sends the last checkpoint to the worker if it has been sealed; with `wait`, once it has. */
void job_send_checkpoint(job_context *job, bool wait);
/* Makes the result, in the job's memory, of all that the runner added. */
drover_status job_make_result(job_context *job, Drover__Result **result, drover_error *err);
void job_free(job_context *job);

#endif
