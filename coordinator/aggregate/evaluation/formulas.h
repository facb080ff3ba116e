/* Each metric as a function of its rows' terms, with each row taken any number of times. */
#ifndef DROVER_COORDINATOR_AGGREGATE_EVALUATION_FORMULAS_H
#define DROVER_COORDINATOR_AGGREGATE_EVALUATION_FORMULAS_H

#include "common/arena.h"
#include "coordinator/aggregate/evaluation/measure.h"

typedef struct {
    const measure *m;
    size_t classes;
    double *sums;             /* Scratch. */
    struct ranked *orders[2]; /* For spearman: the rows by label, and by prediction. */
    double *ranks;            /* [count, 2] */
} formula;

/* Borrows the measure. False if memory runs out. */
bool formula_prepare(formula *f, const measure *m, arena *memory);

/* Row i is taken weights[i] times. NaN where the metric is not defined. */
double formula_value(const formula *f, const uint32_t *weights);

#endif
