/* A metric over some rows, as a few numbers a row: its terms. Every metric is a function of its rows' terms,
 * so resampling rows gives any of them an interval, and swapping rows between two measures a paired test.
 * The terms are written to the samples, from which `drover compare` makes measures again.
 *
 *   acc and its kin, exact_match     1 or 0
 *   f1, macro_f1, mcc                label, prediction; with several labels a row, for macro_f1 a term a
 *                                    class: 1 if it is a label, plus 2 if it is predicted
 *   micro_f1                         2 tp, 2 tp + fp + fn
 *   brier_score, rmse                the squared error
 *   perplexity                       the log-likelihood
 *   the other perplexities           the log-likelihood, words or bytes
 *   loss                             the loss, what it is the sum over
 *   calibration_error                confidence, 1 or 0
 *   pearson, spearman                label, prediction
 *   bleu, chrf, ter                  the counts of translation.h
 *
 * Resampling is seeded by nothing but the number of rows, so the same rows give the same bytes. */
#ifndef DROVER_COORDINATOR_AGGREGATE_EVALUATION_MEASURE_H
#define DROVER_COORDINATOR_AGGREGATE_EVALUATION_MEASURE_H

#include "common/json.h"
#include "coordinator/aggregate/statistics.h"
#include "proto/metrics.h"

enum { MEASURE_MAX_CLASSES = 1 << 20 };

typedef struct {
    double value, standard_error;
    statistics_interval interval;
} measure_estimate;

typedef struct {
    const metric_info *metric;
    const char *name; /* With its filter. */
    bool multi_label;
    size_t count, width;
    const uint32_t *rows; /* [count], rising: the rows that are scored */
    double *terms;        /* [count, width] */
    measure_estimate estimate;
} measure;

/* Whether each row is simply right or wrong. */
bool measure_is_share(const metric_info *metric);
/* The terms in a row, or 0 if that is the number of classes. */
size_t measure_width(const metric_info *metric, bool multi_label);

/* Sets m->estimate. False if memory runs out. */
bool measure_estimate_value(measure *m);

/* How `b` differs from `a`, which is the same metric on the same rows. For a share, "flipped" has the rows'
 * indexes. NULL if memory runs out. */
json_t *measure_difference(const measure *a, const measure *b);
/* The keys that every difference has, from its estimate and its test. */
json_t *measure_difference_json(const char *name, size_t rows, double a, double b,
                                measure_estimate difference, const char *test, double p);

#endif
