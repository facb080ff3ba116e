/* The loss of held-out rows, for a stage's own checks and for evaluation jobs. Totals are summed in the
 * order of the rows, so they are the same however the rows were divided. */
#ifndef DROVER_WORKER_JOBS_EVALUATION_SCORE_H
#define DROVER_WORKER_JOBS_EVALUATION_SCORE_H

#include <drover/eval.h>
#include <drover/train.h>

#include "common/mnli.h"
#include "worker/jobs/job.h"

typedef struct {
    drover_model *model;
    drover_task task;
    /* Classifies by the logits of these words, in the order of the labels, if not NULL. Else by the head. */
    const int32_t *answer_tokens;
} evaluation_scorer;

/* Where entailment, neutral and contradiction stand in the adapter's head. */
drover_status evaluation_find_labels(const drover_adapter *adapter, uint32_t places[MNLI_LABELS],
                                     drover_error *err);
/* Renumbers labels from entailment, neutral, contradiction to the order of the adapter's head. */
drover_status evaluation_order_labels(const drover_adapter *adapter, drover_example *rows, size_t count,
                                      drover_error *err);

/* Fills `losses`, and adds to `*correct` the rows that are classified rightly. */
drover_status evaluation_score_rows(const evaluation_scorer *scorer, const drover_example *rows, size_t count,
                                    drover_row_loss *losses, uint32_t *correct, drover_error *err);

/* DROVER_ERROR_INTERRUPTED if the job is stopped on the way. */
drover_status evaluation_mean_loss(job_context *job, const evaluation_scorer *scorer,
                                   const drover_example *rows, size_t count, double *loss, drover_error *err);

#endif
