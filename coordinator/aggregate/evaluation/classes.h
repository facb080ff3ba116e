/* The figures of a classifier's predictions, for any number of classes, and of two sets on the same rows.
 *
 * Rows without a label count towards no figure, and a figure that needs labels is null when there are none.
 * JSON results are the caller's, and NULL only when memory ran out. */
#ifndef DROVER_COORDINATOR_AGGREGATE_EVALUATION_CLASSES_H
#define DROVER_COORDINATOR_AGGREGATE_EVALUATION_CLASSES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/json.h"

enum {
    CLASSES_UNLABELLED = -1,
    CLASSES_CONFIDENT_ERRORS = 10,
    CLASSES_CONFUSIONS = 20,
    CLASSES_MOST_IN_MATRIX = 200,
    CLASSES_CALIBRATION_BINS = 15,
};

typedef struct {
    int32_t label; /* A class or CLASSES_UNLABELLED. */
    int32_t prediction;
    uint32_t genre;
    double confidence; /* The probability of the prediction. */
    double loss;       /* -log of that of the label. */
} class_row;

typedef struct {
    const class_row *rows;
    size_t count;
    char *const *names; /* [class_count] */
    size_t class_count;
    char *const *genres; /* [genre_count], which may be 0. */
    size_t genre_count;
} class_set;

/* Sets the row's prediction, confidence and loss. Logit i counts for class `classes[i]`: the prediction is
 * the class of the first highest logit, and a class's probability the sum of its logits'. */
void classes_judge(const float *logits, const uint32_t *classes, size_t count, class_row *row);

/* A bin holds its upper edge. */
size_t classes_calibration_bin(double confidence);

/* Accuracy, confusion, F1 by class, loss, calibration and confident errors. Beyond CLASSES_MOST_IN_MATRIX
 * classes "confusion" is null, and "confusions" has its largest cells off the diagonal as always. */
json_t *classes_figures(const class_set *set);

/* For three classes: whether the predictions would be right far more often if the classes had been mixed up.
 * Then what was predicted as class i should have been `renamed[i]`, which gives `*accuracy`. */
bool classes_better_order(const class_row *rows, size_t count, int32_t renamed[3], double *accuracy);

/* How `b` differs from `a`, which have the same labels: the change in accuracy, its interval, McNemar's test
 * and, under `flipped`, the rows' indexes. Only labels and predictions are read. */
json_t *classes_difference(const class_row *a, const class_row *b, size_t count);

/* Appends such a difference as a sentence about `b`. */
void classes_write_difference(const json_t *difference, const char *a, const char *b, buffer *out);

#endif
