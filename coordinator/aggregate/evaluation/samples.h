/* A judged piece as JSON: its figures, and a line for each row. NULL means that memory ran out. */
#ifndef DROVER_COORDINATOR_AGGREGATE_EVALUATION_SAMPLES_H
#define DROVER_COORDINATOR_AGGREGATE_EVALUATION_SAMPLES_H

#include "coordinator/aggregate/aggregator.h"
#include "coordinator/aggregate/evaluation/piece.h"

/* "metrics", "ci95" and "stderr", each by metric, and the list "lower_is_better". */
json_t *samples_metrics(const piece *p);

/* A classifier's figures by class, with its confident errors quoted under these two keys. Null for a piece
 * of another output. */
json_t *samples_classes(const piece *p, const char *text_key, const char *pair_key);

/* A row's answer for people: the text of its choice or class, its filtered reply, or null. */
json_t *samples_prediction_text(const piece *p, size_t row);
json_t *samples_label_text(const piece *p, size_t index);
/* By label. */
json_t *samples_logits(const piece *p, size_t row);

/* By metric, as measure.h has them. `place` is the row's among those that are scored. */
json_t *samples_terms(const piece *p, size_t place);

/* Adds the file of lines. */
drover_status samples_add_file(aggregator *a, const piece *p, const char *name, drover_error *err);

/* As a task file's output_type has it. */
const char *samples_output_name(Drover__TaskOutput output);

#endif
