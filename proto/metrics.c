#include "proto/metrics.h"

#include <string.h>

enum {
    CHOICE = 1 << DROVER__TASK_OUTPUT__TASK_OUTPUT_MULTIPLE_CHOICE,
    LIKELIHOOD = 1 << DROVER__TASK_OUTPUT__TASK_OUTPUT_LOGLIKELIHOOD,
    ROLLING = 1 << DROVER__TASK_OUTPUT__TASK_OUTPUT_LOGLIKELIHOOD_ROLLING,
    GENERATE = 1 << DROVER__TASK_OUTPUT__TASK_OUTPUT_GENERATE_UNTIL,
    CLASSIFY = 1 << DROVER__TASK_OUTPUT__TASK_OUTPUT_CLASSIFY,
    MULTI_LABEL = 1 << DROVER__TASK_OUTPUT__TASK_OUTPUT_MULTI_LABEL,
    REGRESS = 1 << DROVER__TASK_OUTPUT__TASK_OUTPUT_REGRESS,
    PAIRS = 1 << DROVER__TASK_OUTPUT__TASK_OUTPUT_PREFERENCE,
    LABELS = CLASSIFY | MULTI_LABEL,
};

const metric_info metric_table[METRIC_COUNT] = {
    {METRIC_ACC, "acc", "mean", false, CHOICE | LIKELIHOOD | LABELS | PAIRS,
     CHOICE | LIKELIHOOD | LABELS | PAIRS},
    {METRIC_ACC_NORM, "acc_norm", "mean", false, CHOICE, CHOICE},
    {METRIC_ACC_BYTES, "acc_bytes", "mean", false, CHOICE, 0},
    {METRIC_ACC_MUTUAL_INFO, "acc_mutual_info", "mean", false, CHOICE, 0},
    {METRIC_EXACT_MATCH, "exact_match", "mean", false, CHOICE | GENERATE, GENERATE},
    {METRIC_F1, "f1", "f1", false, CHOICE | CLASSIFY, 0},
    {METRIC_MACRO_F1, "macro_f1", "macro_f1", false, CHOICE | LABELS, LABELS},
    {METRIC_MICRO_F1, "micro_f1", "micro_f1", false, MULTI_LABEL, MULTI_LABEL},
    {METRIC_MCC, "mcc", "matthews_corrcoef", false, CHOICE | CLASSIFY, CLASSIFY},
    {METRIC_BRIER_SCORE, "brier_score", "brier_score", true, CHOICE | CLASSIFY, 0},
    {METRIC_PERPLEXITY, "perplexity", "perplexity", true, LIKELIHOOD, LIKELIHOOD},
    {METRIC_WORD_PERPLEXITY, "word_perplexity", "weighted_perplexity", true, ROLLING, ROLLING},
    {METRIC_BYTE_PERPLEXITY, "byte_perplexity", "weighted_perplexity", true, ROLLING, ROLLING},
    {METRIC_BITS_PER_BYTE, "bits_per_byte", "bits_per_byte", true, ROLLING, ROLLING},
    {METRIC_BLEU, "bleu", "bleu", false, GENERATE, 0},
    {METRIC_CHRF, "chrf", "chrf", false, GENERATE, 0},
    {METRIC_TER, "ter", "ter", true, GENERATE, 0},
    {METRIC_LOSS, "loss", "mean", true, LIKELIHOOD | ROLLING | LABELS | REGRESS | PAIRS, LABELS | PAIRS},
    {METRIC_CALIBRATION_ERROR, "calibration_error", "calibration_error", true, CLASSIFY, CLASSIFY},
    {METRIC_PEARSON, "pearson", "pearson", false, REGRESS, REGRESS},
    {METRIC_SPEARMAN, "spearman", "spearman", false, REGRESS, REGRESS},
    {METRIC_RMSE, "rmse", "rmse", true, REGRESS, REGRESS},
    {METRIC_REWARD_MARGIN, "reward_margin", "mean", false, PAIRS, PAIRS},
    {METRIC_REWARD_CHOSEN, "reward_chosen", "mean", false, PAIRS, PAIRS},
    {METRIC_REWARD_REJECTED, "reward_rejected", "mean", true, PAIRS, PAIRS},
};

const metric_info *metric_find(const char *name) {
    size_t length = strcspn(name, ",");
    for (const metric_info *metric = metric_table; metric < metric_table + METRIC_COUNT; metric++)
        if (strlen(metric->name) == length && memcmp(metric->name, name, length) == 0)
            return metric;
    return NULL;
}
