/* Held-out pairs of a DPO stage. A row has two log-likelihoods, the chosen reply's and the rejected one's,
 * and is judged by how they differ from the reference's. */
#ifndef DROVER_COORDINATOR_AGGREGATE_EVALUATION_PREFERENCE_H
#define DROVER_COORDINATOR_AGGREGATE_EVALUATION_PREFERENCE_H

#include "coordinator/aggregate/evaluation/piece.h"

/* Sets p->reference from the pieces from `first` up to `p`. False if `p` cannot be judged: it is the
 * reference itself, or that has no scores. */
bool preference_find_reference(piece *p, const piece *first);

void preference_terms(const piece *p, size_t row, metric_kind kind, double *terms);

/* A row's keys in the samples. */
json_t *preference_line(const piece *p, size_t row);

#endif
