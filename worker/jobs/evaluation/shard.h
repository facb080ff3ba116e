/* One shard of requests while it is being answered. */
#ifndef DROVER_WORKER_JOBS_EVALUATION_SHARD_H
#define DROVER_WORKER_JOBS_EVALUATION_SHARD_H

#include <drover/adapter.h>
#include <drover/eval.h>

#include "worker/jobs/job.h"

typedef struct {
    job_context *job;
    const Drover__RequestJob *spec;
    drover_model *model;            /* With the adapter attached. */
    drover_adapter *adapter;        /* NULL if there is none. */
    drover_adapter *second_adapter; /* The job's, over its stage's: a reference's init_adapter. */
    const Drover__Result *stage;    /* Its parent, or NULL. */
    drover_example *rows;           /* [count] */
    size_t count;
    Drover__Answers answers; /* Its lists are in the job's memory. */

    double started_s;
    uint64_t scored, correct; /* A running accuracy, where the examples have labels. */
} request_shard;

/* Reports that so many requests are answered. False if the job is to stop. */
bool shard_report(const request_shard *shard, size_t done);

/* Each fills its kind's lists of the answers. */
drover_status shard_answer_likelihoods(request_shard *shard, drover_error *err);
drover_status shard_answer_logits(request_shard *shard, drover_error *err);
drover_status shard_answer_replies(request_shard *shard, drover_error *err);

#endif
