/* One stage while it is being prepared: what stage.c, preview.c and evaluation.c share. */
#ifndef DROVER_CLIENT_PREPARE_STAGE_DRAFT_H
#define DROVER_CLIENT_PREPARE_STAGE_DRAFT_H

#include <drover/adapter.h>

#include "client/prepare/preparer.h"

typedef struct {
    preparer *p;
    const prepared_model *base;
    buffer warnings; /* char *, of all stages so far. */
    /* The adapter that trains, in its first state. It is owned, and lasts into a stage that continues it. */
    drover_adapter *adapter;
    drover_adapter *whole; /* Owned: that joined to the frozen ones. NULL until a stage stacks on another. */

    const config_stage *config;
    Drover__StageSpec *spec;
} stage_draft;

/* Logs it, and keeps it for the summary. The stage's name goes before it. */
void stage_draft_warn(stage_draft *draft, const char *format, ...) PRINTF_LIKE(2, 3);

/* Reads a dataset as this stage's task and length have it, and warns of rows that were cut or dropped. */
drover_status stage_draft_load(stage_draft *draft, const config_dataset *dataset, bool keep_text,
                               examples *set, drover_error *err);

/* The most tokens that any `count` of the examples hold together. */
uint64_t stage_draft_most_tokens(const examples *set, size_t count);

/* Sets spec->evaluation from the eval_dataset, and the job's settings for evaluation during training. */
drover_status stage_draft_evaluation(stage_draft *draft, drover_error *err);

/* Appends the stage's part of --dry-run. */
drover_status stage_draft_preview(const stage_draft *draft, const examples *set, drover_error *err);

#endif
