/* The figures of `evaluation`, and of any classifier, for a terminal. */
#ifndef DROVER_CLI_OUTPUT_EVALUATION_H
#define DROVER_CLI_OUTPUT_EVALUATION_H

#include "common/json.h"

/* The target-by-task table, the differences and some of the rows that flipped. */
drover_status results_print_evaluation(const json_t *summary, drover_error *err);

/* A line for each of a list of paired comparisons. */
drover_status results_print_differences(const json_t *comparisons, drover_error *err);

/* Each eval_dataset's figures after each stage. */
drover_status results_print_forgetting(const json_t *summary, drover_error *err);

/* The replies that were sampled for each stage, and the share kept. */
drover_status results_print_practice(const json_t *summary, drover_error *err);

/* For each classifier that was scored on several labels: the weakest, and the commonest confusions. */
drover_status results_print_classes(const json_t *summary, drover_error *err);

#endif
