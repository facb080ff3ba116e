/* The sections that score something differ only in where their figures are written. Each writer takes
 * all the variant's pieces, in order of target, task and precision, and reports its own that are judged. */
#ifndef DROVER_COORDINATOR_AGGREGATE_EVALUATION_SECTIONS_H
#define DROVER_COORDINATOR_AGGREGATE_EVALUATION_SECTIONS_H

#include "coordinator/aggregate/aggregator.h"
#include "coordinator/aggregate/evaluation/piece.h"

typedef struct {
    const Drover__TasksSpec *spec;
    const piece *pieces;
    size_t count;
} piece_list;

/* `evaluation`: the summary's "evaluation" and "evaluation_comparisons", and the samples. */
drover_status section_write_tasks(aggregator *a, const piece_list *all, drover_error *err);

/* `mnli_validation`: "validation", "validation_accuracy" and "comparisons", and the predictions. */
drover_status section_write_mnli(aggregator *a, const piece_list *all, drover_error *err);

/* Each eval_dataset after each stage: "forgetting", "samples" and each stage's own scores in "stages", and
 * the replies. */
drover_status section_write_stages(aggregator *a, const piece_list *all, drover_error *err);

/* After that, each stage with `sampling`: its "sampling", its true rows and steps, and the replies. */
drover_status section_write_practice(aggregator *a, const piece_list *all, drover_error *err);

/* Two targets in one precision, or a target's first precision and another. */
static inline bool section_compares(const piece *a, const piece *b) {
    if (!a->judged || !b->judged || a->task != b->task)
        return false;
    return a->target == b->target ? a->precision_index == 0 : strcmp(a->precision, b->precision) == 0;
}

#endif
