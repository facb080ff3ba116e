/* Labelled rows as a task for classifiers. */
#ifndef DROVER_CLIENT_PREPARE_EVALUATION_CLASSIFY_H
#define DROVER_CLIENT_PREPARE_EVALUATION_CLASSIFY_H

#include "client/prepare/evaluation/spec.h"
#include "client/prepare/evaluation/targets.h"

Drover__TaskOutput evaluation_output_of(classify_kind kind);

/* Sets the task's output, labels, genres and digest from a set that kept its text, and adds it with the
 * set's rows. `logit_labels` name the logits that set->labelling.logit_classes speaks of. */
drover_status evaluation_add_labelled_task(preparer *p, Drover__Task *task, const examples *set,
                                           const char *const *logit_labels, size_t logit_count,
                                           uint32_t *index, drover_error *err);

/* Logits for that task's rows, with a running accuracy where each has one label. */
Drover__Requests evaluation_logits_requests(const Drover__Task *task);

/* A task of `evaluation` whose output_type is classify or regress. */
typedef struct {
    Drover__Task *task; /* In p->memory, with its name and any metrics. */
    const config_dataset *dataset;
    const evaluation_target *targets; /* Each has a classifier. */
    size_t target_count;
    config_precisions precisions;
    uint32_t max_length; /* 0: the model's positions. */
    uint32_t shard_rows;
    const config_worker_labels *worker_labels;
} evaluation_classify;

/* Reads the dataset for each target, and adds the task and its scorings. */
drover_status evaluation_add_classify(preparer *p, const evaluation_classify *task, uint32_t *index,
                                      drover_error *err);

/* Appends to the dry run the counts of a set, its warning and its first example. */
drover_status evaluation_preview_rows(preparer *p, const evaluation_target *target, const examples *set,
                                      drover_error *err);

#endif
