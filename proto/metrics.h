/* The metrics that a task may ask for, under lm-evaluation-harness's names where it has them. */
#ifndef DROVER_PROTO_METRICS_H
#define DROVER_PROTO_METRICS_H

#include <stdbool.h>

#include "proto/schemas/evaluation.pb-c.h"

typedef enum {
    METRIC_ACC,
    METRIC_ACC_NORM,
    METRIC_ACC_BYTES,
    METRIC_ACC_MUTUAL_INFO,
    METRIC_EXACT_MATCH,
    METRIC_F1,
    METRIC_MACRO_F1,
    METRIC_MICRO_F1,
    METRIC_MCC,
    METRIC_BRIER_SCORE,
    METRIC_PERPLEXITY,
    METRIC_WORD_PERPLEXITY,
    METRIC_BYTE_PERPLEXITY,
    METRIC_BITS_PER_BYTE,
    METRIC_BLEU,
    METRIC_CHRF,
    METRIC_TER,
    METRIC_LOSS,
    METRIC_CALIBRATION_ERROR,
    METRIC_PEARSON,
    METRIC_SPEARMAN,
    METRIC_RMSE,
    METRIC_REWARD_MARGIN,
    METRIC_REWARD_CHOSEN,
    METRIC_REWARD_REJECTED,
    METRIC_COUNT,
} metric_kind;

typedef struct {
    metric_kind kind;
    const char *name;
    const char *aggregation; /* The harness's name for how rows are combined; no other is supported. */
    bool lower_is_better;
    unsigned outputs; /* Bit i: a TaskOutput of value i can give it. */
    unsigned usual;   /* Bit i: it does so unasked. */
} metric_info;

extern const metric_info metric_table[METRIC_COUNT];

/* `name` may end in ",FILTER". NULL if there is no such metric. */
const metric_info *metric_find(const char *name);

static inline bool metric_fits(const metric_info *metric, Drover__TaskOutput output) {
    return metric->outputs >> output & 1;
}

#endif
