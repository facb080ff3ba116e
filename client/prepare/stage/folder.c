/* What a stage's folder remembers of its training, beside the weights. Only a tokenizer with added tokens is
 * in the job, so the rest changes no key. */
#include <stdlib.h>
#include <string.h>

#include "client/prepare/base_name.h"
#include "client/prepare/stage/draft.h"

static void add_file(stage_draft *draft, const char *name, const Drover__Blob *blob) {
    draft->spec->side_files[draft->spec->n_side_files++] = codec_new_file(draft->p->memory, name, blob);
}

/* Releases `value`, which is NULL if memory ran out. */
static drover_status add_json(stage_draft *draft, const char *name, json_t *value, drover_error *err) {
    buffer text = {0};
    json_write(&text, value, 2);
    buffer_append_byte(&text, '\n');
    json_decref(value);
    Drover__Blob *blob;
    drover_status status =
        text.failed ? error_memory(err) : preparer_add_bytes(draft->p, text.data, text.size, &blob, err);
    buffer_free(&text);
    if (status == DROVER_OK)
        add_file(draft, name, blob);
    return status;
}

/* Where tokenizer_config.json names no class, transformers goes by config.json, which an adapter lacks. */
static const char *tokenizer_class(const char *family) {
    static const char *const CLASSES[][2] = {{"gpt2", "GPT2Tokenizer"},
                                             {"bert", "BertTokenizer"},
                                             {"distilbert", "DistilBertTokenizer"},
                                             {"roberta", "RobertaTokenizer"},
                                             {"qwen2", "Qwen2Tokenizer"},
                                             {"qwen3", "Qwen2Tokenizer"},
                                             {"xlm-roberta", "XLMRobertaTokenizer"},
                                             {"deberta-v2", "DebertaV2Tokenizer"}};
    for (size_t i = 0; i < ARRAY_COUNT(CLASSES); i++)
        if (strcmp(family, CLASSES[i][0]) == 0)
            return CLASSES[i][1];
    return "PreTrainedTokenizerFast";
}

static drover_status add_rewritten_tokenizer(stage_draft *draft, const drover_file *file, drover_error *err) {
    char *text;
    size_t length;
    Drover__Blob *blob;
    TRY(drover_tokenizer_rewrite_json(draft->usage->tokenizer, file->path, &text, &length, err));
    drover_status status = preparer_add_bytes(draft->p, text, length, &blob, err);
    free(text);
    if (status == DROVER_OK)
        add_file(draft, file->name, blob);
    return status;
}

/* Returns nonzero if memory ran out, as Jansson does. */
static int list_added_tokens(const drover_tokenizer *tokenizer, json_t *settings) {
    char *text;
    if (drover_tokenizer_list_added(tokenizer, &text, &(drover_error){0}) != DROVER_OK)
        return -1;
    int failed = json_object_set_new(settings, "added_tokens_decoder", json_try_parse(text, strlen(text)));
    free(text);
    return failed;
}

/* Workers need it to decode the replies of this stage's model. */
static void send_tokenizer(stage_draft *draft) {
    Drover__StageSpec *spec = draft->spec;
    Drover__Folder *folder = spec->job->tokenizer = CODEC_NEW(draft->p->memory, Folder, folder);
    if (!folder || !(folder->files = ARENA_NEW(draft->p->memory, Drover__File *, spec->n_side_files)))
        return;
    for (size_t i = 0; i < spec->n_side_files; i++)
        if (usage_is_tokenizer_file(spec->side_files[i]->name))
            folder->files[folder->n_files++] = spec->side_files[i];
}

static drover_status add_tokenizer_settings(stage_draft *draft, drover_error *err) {
    json_t *model, *settings;
    TRY(usage_read_object(&draft->side_files, "config.json", &model, err));
    drover_status status = usage_read_object(&draft->side_files, USAGE_TOKENIZER_FILE, &settings, err);
    const char *name = json_get_text(model, "tokenizer_class", tokenizer_class(draft->base->info->family));
    int failed = status == DROVER_OK && !json_get_text(settings, "tokenizer_class", NULL) &&
                 json_object_set_new(settings, "tokenizer_class", json_from_text(name));
    json_decref(model);
    TRY(status);
    /* Versions of transformers that do not know chat_template.jinja would find the wrong template here. */
    size_t length;
    const char *template = drover_tokenizer_chat_template(draft->usage->tokenizer, &length);
    if (drover_files_find(&draft->side_files, USAGE_CHAT_TEMPLATE_FILE) &&
        json_object_get(settings, "chat_template"))
        failed |= json_object_set_new(settings, "chat_template", json_stringn(template, length));
    if (draft->added_tokens.size)
        failed |= list_added_tokens(draft->usage->tokenizer, settings);
    if (failed)
        json_decref(settings);
    return add_json(draft, USAGE_TOKENIZER_FILE, failed ? NULL : settings, err);
}

static void add_stop_token(model_usage *usage, int32_t *tokens, int32_t token) {
    for (size_t i = 0; i < usage->stop_token_count; i++)
        if (tokens[i] == token)
            return;
    if (token >= 0)
        tokens[usage->stop_token_count++] = token;
}

/* The trained token comes first, for tools that take only one. */
static drover_status add_generation_settings(stage_draft *draft, int32_t trained, drover_error *err) {
    const drover_model_info *info = draft->base->info;
    model_usage *usage = draft->usage;
    int32_t *tokens = ARENA_NEW(draft->p->memory, int32_t, info->stop_token_count + 2);
    if (!tokens)
        return error_memory(err);
    usage->stop_tokens = tokens;
    add_stop_token(usage, tokens, trained);
    for (size_t i = 0; i < info->stop_token_count; i++)
        add_stop_token(usage, tokens, info->stop_tokens[i]);
    add_stop_token(usage, tokens, drover_tokenizer_special_id(usage->tokenizer, DROVER_TOKEN_EOS));
    if (config_task_has_head(draft->config->task))
        return DROVER_OK;
    json_t *settings;
    TRY(usage_read_object(&draft->side_files, USAGE_GENERATION_FILE, &settings, err));
    json_t *list = json_array();
    int failed = json_object_set_new(settings, "eos_token_id", list);
    for (size_t i = 0; !failed && i < usage->stop_token_count; i++)
        failed = json_array_append_new(list, json_integer(tokens[i]));
    json_object_del(settings, "_from_model_config"); /* It lets transformers prefer config.json's. */
    if (failed)
        json_decref(settings);
    return add_json(draft, USAGE_GENERATION_FILE, failed ? NULL : settings, err);
}

static void remember_prompt(stage_draft *draft, const examples *set) {
    const config_dataset *dataset = set->mixed ? set->largest : draft->config->dataset;
    model_usage *usage = draft->usage;
    usage->prompt = keep_text(draft->p->memory, set->prompt_template);
    usage->prompt_with_input = keep_text(draft->p->memory, set->prompt_template_with_input);
    usage->system = dataset->system;
    usage->messages = dataset->messages;
    usage->chat = set->chat;
    usage->chat_date = set->chat ? dataset->chat_date : NULL;
    usage->chat_variables_json = set->chat ? dataset->chat_variables : NULL;
}

drover_status stage_draft_remember(stage_draft *draft, const examples *set, drover_error *err) {
    enum { WRITTEN_FILES = 3 };
    preparer *p = draft->p;
    Drover__StageSpec *spec = draft->spec;
    const drover_files *files = &draft->side_files;
    spec->side_files = ARENA_NEW(p->memory, Drover__File *, files->count + WRITTEN_FILES);
    char commit[BASE_COMMIT_BYTES];
    if (p->config->experiment.base_model.source[0] != '/' && base_commit(&draft->base->files, commit))
        spec->base_revision = arena_strdup(p->memory, commit);
    if (!config_task_has_head(draft->config->task))
        remember_prompt(draft, set);
    draft->usage->max_length = stage_draft_max_length(draft);
    TRY(arena_status(p->memory, err));
    for (const drover_file *file = files->items; file < files->items + files->count; file++) {
        if (!usage_is_side_file(file->name) || strcmp(file->name, USAGE_FILE) == 0 ||
            strcmp(file->name, USAGE_TOKENIZER_FILE) == 0 || strcmp(file->name, USAGE_GENERATION_FILE) == 0)
            continue;
        if (draft->added_tokens.size && strcmp(file->name, "tokenizer.json") == 0) {
            TRY(add_rewritten_tokenizer(draft, file, err));
            continue;
        }
        Drover__Blob *blob;
        TRY(preparer_add_known_file(p, file->path, &blob, err));
        add_file(draft, file->name, blob);
    }
    TRY(add_tokenizer_settings(draft, err));
    TRY(add_generation_settings(draft, set->stop_token, err));
    TRY(add_json(draft, USAGE_FILE, usage_to_json(draft->usage), err));
    TRY(arena_status(p->memory, err));
    if (drover_tokenizer_size(draft->usage->tokenizer) > drover_tokenizer_size(draft->base->tokenizer))
        send_tokenizer(draft);
    return arena_status(p->memory, err);
}
