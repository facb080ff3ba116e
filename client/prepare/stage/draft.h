/* One stage while it is being prepared: what the files of this folder, and the preparer of its evaluation,
 * share. */
#ifndef DROVER_CLIENT_PREPARE_STAGE_DRAFT_H
#define DROVER_CLIENT_PREPARE_STAGE_DRAFT_H

#include <drover/adapter.h>

#include "client/prepare/preparer.h"

typedef struct {
    const char *const *text; /* An item of the config's add_tokens. */
    int32_t id;
} stage_token;

typedef struct {
    preparer *p;
    const prepared_model *base;
    buffer warnings; /* char *, of all stages so far. */
    /* The adapter that trains, in its first state. It is owned, and lasts into a stage that continues it.
     * NULL in a full stage. */
    drover_adapter *adapter;
    drover_adapter *whole; /* Owned: that joined to the frozen ones. NULL until a stage stacks on another. */
    drover_files side_files; /* Owned: the base's, under those of each init_adapter so far. */

    const model_usage *tuned; /* That of the last full stage, whose model is now the base; or NULL. */
    buffer added_tokens;      /* stage_token, of all stages so far. */

    const config_stage *config;
    Drover__StageSpec *spec;
    model_usage *usage; /* Its tokenizer is known before the training rows are read, and the rest after. */
    /* The head that it could start from: its own adapter's, else the last stage's. */
    classify_labels offered;
    bool offered_is_own;
    uint32_t partial_sums, copies_in_messages; /* Of its gradient, in its memory needs. */
} stage_draft;

static inline const char *keep_text(arena *memory, const char *text) {
    return text ? arena_strdup(memory, text) : NULL;
}

/* Logs it, and keeps it for the summary. The stage's name goes before it. */
void stage_draft_warn(stage_draft *draft, const char *format, ...) PRINTF_LIKE(2, 3);

/* Reads a dataset as this stage's task and length have it, and warns of rows that were cut or dropped. */
drover_status stage_draft_load(stage_draft *draft, const config_dataset *dataset, bool keep_text,
                               examples *set, drover_error *err);

/* Its two halves. `head` is that of examples_options. */
drover_status stage_draft_read(const stage_draft *draft, const config_dataset *dataset,
                               const classify_labels *head, bool keep_text, examples *set, drover_error *err);
drover_status stage_draft_accept(stage_draft *draft, const config_dataset *dataset, const examples *set,
                                 drover_error *err);
uint32_t stage_draft_max_length(const stage_draft *draft);

/* With the tokens that the stages have added. `start` is its init_adapter, or NULL. */
drover_status stage_draft_open_tokenizer(stage_draft *draft, const prepared_model *start, drover_error *err);
/* Warns of added tokens that no row has, and of a stop token that the stage cannot teach. */
drover_status stage_draft_check_tokens(stage_draft *draft, const examples *set, drover_error *err);
/* The fewest stages after which the model can read these rows of this stage. */
size_t stage_draft_first_reader(const stage_draft *draft, const examples *set);
/* Reads the training rows, and settles the job's task and the head's labels. */
drover_status stage_draft_read_training(stage_draft *draft, examples *set, drover_error *err);
/* Completes the usage, and makes the side files of the stage's folder. */
drover_status stage_draft_remember(stage_draft *draft, const examples *set, drover_error *err);

/* The rows of each class, in a set whose rows all have labels. NULL if memory runs out. */
size_t *stage_count_classes(const examples *set, arena *memory);

/* The most tokens that any `count` of the examples hold together. */
uint64_t stage_draft_most_tokens(const examples *set, size_t count);

/* Makes the base and the stages the evaluation's first targets, unless they are already. */
drover_status stage_draft_add_targets(const stage_draft *draft, drover_error *err);
/* Sets spec->evaluation from the eval_dataset, and the job's settings for evaluation during training. */
drover_status stage_draft_evaluation(stage_draft *draft, drover_error *err);

/* Appends the stage's part of --dry-run. */
drover_status stage_draft_preview(const stage_draft *draft, const examples *set, drover_error *err);

#endif
