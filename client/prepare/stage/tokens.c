/* A stage's tokenizer, and the tokens whose embeddings it trains. */
#include <stdlib.h>

#include "client/prepare/stage/draft.h"

enum { MOST_ADDED_TOKENS = 65536 };

/* Before any stage is prepared, since each that adds tokens holds a tokenizer of its own. */
static drover_status check_token_count(const config *c, drover_error *err) {
    size_t count = 0;
    for (const config_stage *stage = c->stages.items; stage < c->stages.items + c->stages.count; stage++)
        if ((count += stage->add_tokens.count) > MOST_ADDED_TOKENS)
            return error_input(err, "%s: the stages may add 65,536 tokens in all",
                               config_where(c, &stage->add_tokens));
    return DROVER_OK;
}

/* Those of earlier stages come first, so that they keep their ids. */
static drover_status add_tokens(stage_draft *draft, drover_error *err) {
    const config_strings *texts = &draft->config->add_tokens;
    Drover__StageJob *job = draft->spec->job;
    size_t earlier = BUFFER_COUNT(&draft->added_tokens, stage_token);
    for (size_t i = 0; i < texts->count; i++)
        buffer_append(&draft->added_tokens, &(stage_token){.text = &texts->items[i]}, sizeof(stage_token));
    job->added_tokens = ARENA_NEW(draft->p->memory, int32_t, texts->count);
    TRY(arena_status(draft->p->memory, err));
    TRY(buffer_status(&draft->added_tokens, err));
    for (size_t i = 0; i < earlier + texts->count; i++) {
        stage_token *token = &BUFFER_ITEMS(&draft->added_tokens, stage_token)[i];
        const char *where = config_where(draft->p->config, token->text);
        int32_t id;
        if (drover_tokenizer_add_token(draft->usage->tokenizer, *token->text, &id, err) != DROVER_OK)
            return error_wrap(err, "%s", where);
        if (i < earlier && id != token->id)
            return error_input(err,
                               "%s: the token '%.60s' is number %d, but %d in the tokenizer of stage '%s'",
                               where, *token->text, token->id, id, draft->config->name);
        token->id = id;
        if (i >= earlier)
            job->added_tokens[job->n_added_tokens++] = id;
    }
    return DROVER_OK;
}

drover_status stage_draft_open_tokenizer(stage_draft *draft, const prepared_model *start, drover_error *err) {
    preparer *p = draft->p;
    model_usage *usage = draft->usage;
    const char *template = p->config->experiment.chat_template;
    if (draft->spec->job->index == 0) {
        TRY(check_token_count(p->config, err));
        TRY(preparer_side_files(p, draft->base, &draft->side_files, err));
    }
    usage->tokenizer = draft->spec->job->index ? usage[-1].tokenizer : draft->base->tokenizer;
    bool brings_own = start && usage_has_side_files(&start->files);
    if (brings_own)
        TRY(usage_overlay(&draft->side_files, &start->files, err));
    if (brings_own && template)
        TRY(drover_files_add(&draft->side_files, USAGE_CHAT_TEMPLATE_FILE, template, err));
    if (brings_own || draft->config->add_tokens.count) {
        TRY(preparer_open_tokenizer(p, &draft->side_files, &usage->tokenizer, err));
        TRY(add_tokens(draft, err));
    }
    usage_set_vocabulary(usage, draft->base->info, draft->base->tokenizer);
    return DROVER_OK;
}

size_t stage_draft_first_reader(const stage_draft *draft, const examples *set) {
    uint32_t highest = 0;
    for (size_t i = 0; i < set->token_count; i++)
        highest = (uint32_t)set->tokens[i] > highest ? (uint32_t)set->tokens[i] : highest;
    size_t after = 0;
    for (uint32_t size = draft->base->info->vocab_size; size <= highest && after <= draft->spec->job->index;)
        size = draft->p->stage_usages[after++].vocab_size;
    return after;
}

static drover_status check_added_occur(stage_draft *draft, const examples *set, drover_error *err) {
    const Drover__StageJob *job = draft->spec->job;
    size_t size = drover_tokenizer_size(draft->usage->tokenizer), absent = 0, first = 0;
    bool *occurs = calloc(size, sizeof *occurs);
    if (!occurs)
        return error_memory(err);
    for (size_t i = 0; i < set->token_count; i++)
        if ((size_t)set->tokens[i] < size)
            occurs[set->tokens[i]] = true;
    if (draft->config->sampling && (size_t)set->stop_token < size) /* It will end the replies. */
        occurs[set->stop_token] = true;
    for (size_t i = 0; i < job->n_added_tokens; i++)
        if (!occurs[job->added_tokens[i]] && absent++ == 0)
            first = i;
    free(occurs);
    if (absent)
        stage_draft_warn(draft, "add_tokens: no training row has '%.60s'%s",
                         draft->config->add_tokens.items[first], absent > 1 ? ", or some of the others" : "");
    return DROVER_OK;
}

static bool embedding_trains(const stage_draft *draft, int32_t token) {
    for (size_t i = 0; i < BUFFER_COUNT(&draft->added_tokens, stage_token); i++)
        if (BUFFER_ITEMS(&draft->added_tokens, stage_token)[i].id == token)
            return true;
    if (!draft->adapter)
        return draft->config->frozen_layers == 0;
    const drover_adapter *all = draft->whole ? draft->whole : draft->adapter;
    return draft->tuned || drover_adapter_get_embedding(all, false).name ||
           drover_adapter_get_embedding(all, true).name;
}

/* The check reads the whole output embedding, so a real run skips it for the EOS, which every base learnt. */
static drover_status check_stop_token(stage_draft *draft, int32_t token, drover_error *err) {
    const drover_tokenizer *tokenizer = draft->usage->tokenizer;
    if (token < 0 || (uint32_t)token >= draft->base->info->vocab_size || embedding_trains(draft, token) ||
        (!draft->p->preview && token == drover_tokenizer_special_id(tokenizer, DROVER_TOKEN_EOS)))
        return DROVER_OK;
    size_t twins;
    TRY(drover_model_count_twin_tokens(&draft->base->files, token, &twins, err));
    if (twins)
        stage_draft_warn(draft,
                         "the base never learnt the stop token %s: its embedding equals %zu others, so the "
                         "layers cannot teach it to stop. List it in the stage's add_tokens, so that its "
                         "embedding trains, or set the dataset's stop_token to one that the base knows",
                         drover_tokenizer_token(tokenizer, token), twins);
    return DROVER_OK;
}

drover_status stage_draft_check_tokens(stage_draft *draft, const examples *set, drover_error *err) {
    if (draft->spec->job->n_added_tokens)
        TRY(check_added_occur(draft, set, err));
    return check_stop_token(draft, set->stop_token, err);
}
