/* A merged piece's answers against its rows: each row's prediction, and each metric's terms and estimate. */
#ifndef DROVER_COORDINATOR_AGGREGATE_EVALUATION_JUDGE_H
#define DROVER_COORDINATOR_AGGREGATE_EVALUATION_JUDGE_H

#include "common/arena.h"
#include "coordinator/aggregate/evaluation/piece.h"

/* Fills the piece's judged fields. Its answers must be finite. Rows or metrics that do not fit the task's
 * output are input errors. */
drover_status judge_piece(piece *p, arena *memory, drover_error *err);

/* The sum over a row's requests. */
double judge_loglikelihood(const piece *p, size_t row);

/* With several labels a row: whether the class of this logit is one of the row's. */
bool judge_has_label(const piece *p, size_t row, size_t logit);

#endif
