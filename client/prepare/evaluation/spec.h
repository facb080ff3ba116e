/* Builds a variant's TasksSpec, to which every section that scores something adds: first its targets
 * (targets.h), then each task, then that task's requests as each target's tokenizer reads them. */
#ifndef DROVER_CLIENT_PREPARE_EVALUATION_SPEC_H
#define DROVER_CLIENT_PREPARE_EVALUATION_SPEC_H

#include "client/config/sections/needs.h"
#include "client/prepare/preparer.h"

/* These keep the message, which must be in p->memory. `index` gets its place in the spec's list. */
drover_status evaluation_add_target(preparer *p, Drover__TaskTarget *target, uint32_t *index,
                                    drover_error *err);
drover_status evaluation_add_group(preparer *p, Drover__TaskGroup *group, drover_error *err);
/* Sets the task's rows and row_count from `rows`, which are not kept. */
drover_status evaluation_add_task(preparer *p, Drover__Task *task, const Drover__TaskRows *rows,
                                  uint32_t *index, drover_error *err);

typedef struct {
    uint32_t target, task;
    const drover_model_info *model; /* The target's. */
    config_precisions precisions;
    uint32_t shard_rows;
    const config_worker_labels *worker_labels; /* May be NULL. */
    /* All but `examples`. It is copied, but what it points to must be in p->memory. */
    Drover__Requests requests;
    /* An example a request; not kept. Only count, token_count, tokens, lengths and, unless NULL, flags and
     * labels are read; and `truncated`, which here counts rows. */
    const examples *set;
    const uint32_t *request_counts; /* One a row of the task, or NULL if every row has one request. */
    const uint32_t *row_groups; /* One a row, equal for rows that start alike and below row_count; or NULL. */
} evaluation_scoring;

/* `added`, unless NULL, gets the message. */
drover_status evaluation_add_scoring(preparer *p, const evaluation_scoring *scoring, Drover__Scoring **added,
                                     drover_error *err);

/* A sentence for standard error now, and for the summary's warnings. Each is said once. */
void evaluation_warn(preparer *p, const char *format, ...) PRINTF_LIKE(2, 3);

#endif
