/* What the client, the workers and the aggregator share of tasks, requests and answers. */
#ifndef DROVER_PROTO_REQUESTS_H
#define DROVER_PROTO_REQUESTS_H

#include "common/arena.h"
#include "proto/schemas/evaluation.pb-c.h"

/* These borrow their texts, and leave a failure to allocate in `memory`. */
Drover__Metric *requests_add_metric(Drover__Task *task, const char *name, arena *memory);
/* Gives the task the one filter of a dataset's answer_pattern, which may be NULL. */
void requests_find_answers(Drover__Task *task, const char *pattern, arena *memory);

/* What each of the answers' logits means, or NULL if neither message says. */
static inline char *const *requests_logit_labels(const Drover__Requests *requests,
                                                 const Drover__Answers *answers) {
    if (requests->n_logit_labels == answers->logit_count && !answers->adapters_classifier)
        return requests->logit_labels;
    return answers->n_labels == answers->logit_count ? answers->labels : NULL;
}

/* The first of the highest. */
static inline size_t requests_best_logit(const float *logits, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = logits[i] > logits[best] ? i : best;
    return best;
}

#endif
