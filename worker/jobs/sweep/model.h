/* What the workloads on a transformer share: its model, its rows and the probes of its outputs. */
#ifndef DROVER_WORKER_JOBS_SWEEP_MODEL_H
#define DROVER_WORKER_JOBS_SWEEP_MODEL_H

#include <drover/adapter.h>
#include <drover/eval.h>

#include "worker/jobs/sweep/workload.h"

typedef struct {
    drover_files files;
    drover_model *model;
    drover_example *rows;
    size_t row_count;
    drover_example *batch; /* [batch_size] */
} sweep_model;

/* Opens the case's model in the trial's precision, and takes the first batch. */
drover_status sweep_model_open(sweep_trial *trial, sweep_model *m, drover_error *err);
void sweep_model_take_batch(const sweep_trial *trial, sweep_model *m, size_t index);

/* Attaches a new LoRA adapter of rank 8 for training, with a head if the model is not a decoder. */
drover_status sweep_model_add_adapter(const sweep_trial *trial, const sweep_model *m, drover_error *err);

/* The logits that sweep_model_classify gives a row. */
size_t sweep_model_classes(const sweep_trial *trial, const sweep_model *m);
drover_status sweep_model_classify(const sweep_trial *trial, const sweep_model *m, const drover_example *rows,
                                   size_t count, float *logits, drover_error *err);

/* Each shows the probe the layers of the first row, and then the predictions for the quality rows. */
drover_status sweep_model_probe_tokens(const sweep_trial *trial, const sweep_model *m, sweep_probe *probe,
                                       drover_error *err);
drover_status sweep_model_probe_classes(const sweep_trial *trial, const sweep_model *m, sweep_probe *probe,
                                        drover_error *err);

#endif
