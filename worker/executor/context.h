/* The state behind worker/jobs/job.h, for the executor's own files. */
#ifndef DROVER_WORKER_EXECUTOR_CONTEXT_H
#define DROVER_WORKER_EXECUTOR_CONTEXT_H

#include <signal.h>

#include "common/table.h"
#include "proto/blobs/client.h"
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
    drover_member *member; /* in the model's place */
    hash256 model_key;
    uint32_t team_size; /* of the model */
    job_context *job;   /* the present one */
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

    bool stopping, released;
    buffer helpers; /* uint64_t */
    mailbox mail;
    mailbox replies; /* of its members, apart so that taking one ends no loan from `mail` */
    struct {
        blob_client *client;
        text_table checked;
        uint64_t bytes;
    } remote;
};

/* Sends, and waits until the socket has taken it all. */
void executor_send(executor *host, const Drover__ExecutorMessage *message);
void executor_unload(executor *host);

remote_reader executor_remote_reader(executor *host);
/* Ends the reading of remote weights, until more are wanted. */
void job_hang_up(job_context *job);
/* The executor's member of a team for the job's model. It stays loaded for later jobs. */
drover_status job_open_member(job_context *job, drover_member **member, drover_error *err);
/* In place of the runner, for a member's attempt. */
drover_status job_run_member(job_context *job, drover_error *err);

/* Takes in all that has come, waiting up to `timeout_ms` for the first of it. */
void job_listen(job_context *job, int timeout_ms);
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
