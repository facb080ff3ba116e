/* What a sweep times. A workload is one file that defines a sweep_workload, and a line in the table in
 * trial.c.
 *
 * Each setting runs in a forked process of its own, a trial, which ends without freeing anything. Of the
 * job, a trial may use only what reads: its store, its memory and worker/jobs/inputs.h. */
#ifndef DROVER_WORKER_JOBS_SWEEP_WORKLOAD_H
#define DROVER_WORKER_JOBS_SWEEP_WORKLOAD_H

#include "common/json.h"
#include "worker/jobs/job.h"
#include "worker/jobs/sweep/probe.h"

typedef struct {
    job_context *job;
    const Drover__SweepCase *work;
    const Drover__SweepRounds *rounds;
    drover_context *context;
    drover_precision precision;   /* `open` must resolve as_stored. */
    drover_arithmetic arithmetic; /* For `open` to set, if its products are not with frozen weights. */
    void *state;                  /* The workload's: state_size bytes, zeroed. */

    /* Zero before each round, which fills in those that apply. */
    uint64_t units;      /* The work done, in the workload's unit. */
    uint64_t non_finite; /* Updates or replies that met NaN or an infinity. */
    double first_token_s;

    json_t *details; /* An object: further keys for the setting's row. */
    struct sweep_training *training;
} sweep_trial;

typedef struct {
    const char *name;
    const char *unit; /* "tokens" or "images" */
    size_t state_size;
    drover_status (*open)(sweep_trial *trial, drover_error *err);
    /* What is timed. Every round must be the same amount of work; in training, rounds->train_steps updates.
     */
    drover_status (*round)(sweep_trial *trial, drover_error *err);
    /* Feeds the probe the same calls in any precision. It runs once, after the last round, and counts towards
     * neither time nor peak memory. */
    drover_status (*probe)(sweep_trial *trial, sweep_probe *probe, drover_error *err);
} sweep_workload;

extern const sweep_workload sweep_generate, sweep_lora_step, sweep_classify, sweep_perplexity, sweep_seq2seq,
    sweep_resnet18;

typedef struct {
    double loss;
    double reader_s; /* To fetch the batch. */
    double batch_s;  /* For the whole update, that included. */
    uint64_t samples, units;
} sweep_step;

/* Records one update of a training workload. It adds to `units`, and to `non_finite` if the loss is not. */
void sweep_trial_step(sweep_trial *trial, const sweep_step *step);

#endif
