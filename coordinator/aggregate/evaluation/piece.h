/* A piece is one task as one target answered it in one precision. It is merged from its shards (merge.h),
 * judged row by row (judge.h), and then written by the section that its task comes from (sections.h). All
 * that it points to is in the aggregator's memory. */
#ifndef DROVER_COORDINATOR_AGGREGATE_EVALUATION_PIECE_H
#define DROVER_COORDINATOR_AGGREGATE_EVALUATION_PIECE_H

#include <string.h>

#include "coordinator/aggregate/evaluation/classes.h"
#include "coordinator/aggregate/evaluation/measure.h"
#include "proto/schemas/evaluation.pb-c.h"

typedef struct {
    const Drover__Scoring *scoring;
    const Drover__TaskTarget *target;
    const Drover__Task *task;
    uint32_t precision_index; /* In the scoring. */
    const char *precision, *title;
    Drover__TaskRow *const *rows;
    size_t row_count;

    /* Merged. Row r's requests are those from first[r] up to first[r + 1]. */
    size_t *first;
    Drover__Answers answers; /* In the order of the requests. Logits are in the order of their classes. */
    char **logit_labels;     /* [answers.logit_count] */
    uint32_t *logit_classes; /* [answers.logit_count], rising */
    uint32_t *logit_sources; /* [answers.logit_count]: its place among the classifier's own */
    char **class_names;      /* The task's labels, then any others that the classifier has. */
    size_t class_count;
    const double *reference; /* For pairs: the reference's log-likelihood of each request. */

    /* Judged. A piece with no measures has no row to score. */
    bool judged;
    measure *measures;
    size_t measure_count;
    class_row *classes;    /* [row_count], for a choice of one. */
    const char **filtered; /* [chains, row_count], for replies: NULL where a chain found nothing. */
    const char **expected; /* [row_count]: the first reference, as the first chain has it. */
    size_t cut;            /* Rows with a reply that ran out of tokens. */
} piece;

static inline bool piece_is_from(const piece *p, Drover__TaskSection section) {
    return p->task->section == section;
}

static inline const float *piece_logits(const piece *p, size_t row) {
    return p->answers.logits + row * p->answers.logit_count;
}

/* The measure of this name, or NULL. */
static inline const measure *piece_measure(const piece *p, const char *name) {
    for (size_t i = 0; i < p->measure_count; i++)
        if (strcmp(p->measures[i].name, name) == 0)
            return &p->measures[i];
    return NULL;
}

#endif
