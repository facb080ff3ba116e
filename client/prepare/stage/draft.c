#include "client/prepare/stage/draft.h"

#include <stdio.h>

#include "common/log.h"

enum { WARNING_BYTES = EXAMPLES_WARNING_BYTES + 64 };

void stage_draft_warn(stage_draft *draft, const char *format, ...) {
    char text[WARNING_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    char *warning = arena_printf(draft->p->memory, "stage %s: %s", draft->config->name, text);
    if (!warning)
        return;
    log_warning_once(warning);
    buffer_append(&draft->warnings, &warning, sizeof warning);
}

uint32_t stage_draft_max_length(const stage_draft *draft) {
    uint32_t wanted = draft->config->training.max_length, positions = draft->base->info->max_positions;
    return wanted < positions ? wanted : positions;
}

drover_status stage_draft_read(const stage_draft *draft, const config_dataset *dataset,
                               const classify_labels *head, bool keep_text, examples *set,
                               drover_error *err) {
    const examples_options options = {
        .task = draft->config->task,
        .tokenizer = draft->usage->tokenizer,
        .max_length = stage_draft_max_length(draft),
        .keep_text = keep_text,
        .pair = draft->base->info->kind != DROVER_MODEL_DECODER,
        .template_text = draft->config->template_text,
        .head = head,
    };
    return examples_load(dataset, &options, set, err);
}

drover_status stage_draft_accept(stage_draft *draft, const config_dataset *dataset, const examples *set,
                                 drover_error *err) {
    const config_stage *stage = draft->config;
    uint32_t vocabulary = draft->usage->vocab_size;
    char warning[EXAMPLES_WARNING_BYTES];
    if (set->labelling.logit_classes && (dataset == stage->dataset || stage->training.eval_steps))
        return error_input(err,
                           "%s: the rows are labelled entailment and not_entailment, and the stage's head "
                           "has three labels; to train on two, use task: classify",
                           dataset->where);
    if (examples_warning(set, warning, sizeof warning))
        stage_draft_warn(draft, "%s: %s", dataset == stage->dataset ? "dataset" : "eval_dataset", warning);
    for (size_t i = 0; i < set->token_count; i++)
        if ((uint32_t)set->tokens[i] >= vocabulary)
            return error_input(err, "%s: the tokenizer gives token %d, and the model has only %u",
                               dataset->where, set->tokens[i], vocabulary);
    return preparer_note_source(draft->p, dataset, err);
}

drover_status stage_draft_load(stage_draft *draft, const config_dataset *dataset, bool keep_text,
                               examples *set, drover_error *err) {
    bool by_head = draft->spec->job->n_labels > 0;
    TRY(stage_draft_read(draft, dataset, by_head ? &draft->usage->head : NULL, keep_text, set, err));
    return stage_draft_accept(draft, dataset, set, err);
}

uint64_t stage_draft_most_tokens(const examples *set, size_t count) {
    uint64_t total = 0;
    /* Each pass takes all the examples of the next length down. */
    for (uint32_t below = UINT32_MAX; count > 0 && below > 0;) {
        uint32_t longest = 0;
        size_t ties = 0;
        for (size_t i = 0; i < set->count; i++) {
            if (set->lengths[i] >= below || set->lengths[i] < longest)
                continue;
            ties = set->lengths[i] == longest ? ties + 1 : 1;
            longest = set->lengths[i];
        }
        ties = ties < count ? ties : count;
        total += (uint64_t)longest * ties;
        count -= ties;
        below = longest;
    }
    return total;
}
