#include "client/prepare/stage/draft.h"

#include <stdio.h>

#include "common/log.h"

enum { WARNING_BYTES = 512 };

void stage_draft_warn(stage_draft *draft, const char *format, ...) {
    char text[WARNING_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    char *warning = arena_printf(draft->p->memory, "stage %s: %s", draft->config->name, text);
    if (!warning)
        return;
    log_warning("%s", warning);
    buffer_append(&draft->warnings, &warning, sizeof warning);
}

drover_status stage_draft_load(stage_draft *draft, const config_dataset *dataset, bool keep_text,
                               examples *set, drover_error *err) {
    const config_stage *stage = draft->config;
    const drover_model_info *info = draft->base->info;
    uint32_t max_length = stage->training.max_length;
    const examples_options options = {
        .task = stage->task,
        .tokenizer = draft->base->tokenizer,
        .max_length = max_length < info->max_positions ? max_length : info->max_positions,
        .keep_text = keep_text,
        .pair = info->kind != DROVER_MODEL_DECODER,
        .template_text = stage->template_text,
    };
    TRY(examples_load(dataset, &options, set, err));
    char warning[WARNING_BYTES];
    if (examples_warning(set, warning, sizeof warning))
        stage_draft_warn(draft, "%s: %s", dataset == stage->dataset ? "dataset" : "eval_dataset", warning);
    for (size_t i = 0; i < set->token_count; i++)
        if ((uint32_t)set->tokens[i] >= info->vocab_size)
            return error_input(err, "%s: the tokenizer gives token %d, and the model has only %u",
                               dataset->where, set->tokens[i], info->vocab_size);
    return preparer_note_source(draft->p, dataset, err);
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
