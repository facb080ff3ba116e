/* The figures of a set of MNLI predictions, and of two sets on the same rows.
 *
 * Classes are always entailment, neutral, contradiction. Rows without a label count towards no figure, and
 * a figure that needs labels is null when there are none. JSON results are the caller's, and NULL only when
 * memory ran out. */
#ifndef DROVER_COORDINATOR_AGGREGATE_EVALUATION_METRICS_H
#define DROVER_COORDINATOR_AGGREGATE_EVALUATION_METRICS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/json.h"
#include "common/mnli.h"

enum { VALIDATION_UNLABELLED = -1, VALIDATION_CONFIDENT_ERRORS = 10 };

typedef struct {
    int32_t label; /* A class or VALIDATION_UNLABELLED. */
    int32_t prediction;
    uint32_t genre;
    float logits[MNLI_LABELS];
} validation_row;

/* NULL for VALIDATION_UNLABELLED. */
const char *validation_class_name(int32_t index);
/* VALIDATION_UNLABELLED for NULL, and for what is not a class. */
int32_t validation_class_index(const char *name);

/* The class of the highest logit; the first, if several tie. */
int32_t validation_predict(const float logits[MNLI_LABELS]);

/* Every figure of one entry of the summary's `validation`. With no genres, `by_genre` is null. */
json_t *validation_metrics(const validation_row *rows, size_t count, char *const *genres, size_t genre_count);

/* Whether the predictions would be right far more often if the classes had been mixed up. Then what was
 * predicted as class i should have been `renamed[i]`, which gives `*accuracy`. */
bool validation_better_order(const validation_row *rows, size_t count, int32_t renamed[MNLI_LABELS],
                             double *accuracy);

/* How `b` differs from `a`, which have the same labels: the change in accuracy, its interval, McNemar's test
 * and, under `flipped`, the rows' indexes. Logits are not read. */
json_t *validation_difference(const validation_row *a, const validation_row *b, size_t count);

/* Appends such a difference as a sentence about `b`. */
void validation_write_difference(const json_t *difference, const char *a, const char *b, buffer *out);

#endif
