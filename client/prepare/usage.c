#include "client/prepare/usage.h"

#include <stddef.h>
#include <string.h>

#include "common/text.h"

enum { MOST_STOP_TOKENS = 1024 };

static const struct {
    const char *key;
    size_t offset;
} TEXTS[] = {
    {"text", offsetof(model_usage, head.text)},
    {"text_pair", offsetof(model_usage, head.text_pair)},
    {"label", offsetof(model_usage, head.column)},
    {"prompt", offsetof(model_usage, prompt)},
    {"prompt_with_input", offsetof(model_usage, prompt_with_input)},
    {"system", offsetof(model_usage, system)},
    {"messages", offsetof(model_usage, messages)},
    {"chat_date", offsetof(model_usage, chat_date)},
    {"template", offsetof(model_usage, mnli_template)},
};

/* ---- Files ---- */

static bool is_vocabulary(const char *name) {
    static const char *const NAMES[] = {"tokenizer.json", "vocab.json", "vocab.txt", "merges.txt"};
    for (size_t i = 0; i < ARRAY_COUNT(NAMES); i++)
        if (strcmp(name, NAMES[i]) == 0)
            return true;
    return text_ends_with(name, ".model");
}

static bool is_tokenizer_setting(const char *name) {
    return strcmp(name, USAGE_TOKENIZER_FILE) == 0 || strcmp(name, "special_tokens_map.json") == 0 ||
           strcmp(name, "added_tokens.json") == 0 || strcmp(name, USAGE_CHAT_TEMPLATE_FILE) == 0;
}

bool usage_is_side_file(const char *name) {
    return is_vocabulary(name) || is_tokenizer_setting(name) || strcmp(name, USAGE_GENERATION_FILE) == 0 ||
           strcmp(name, USAGE_FILE) == 0;
}

bool usage_is_tokenizer_file(const char *name) {
    return is_vocabulary(name) || (is_tokenizer_setting(name) && strcmp(name, USAGE_CHAT_TEMPLATE_FILE) != 0);
}

bool usage_has_side_files(const drover_files *files) {
    for (size_t i = 0; i < files->count; i++)
        if (usage_is_side_file(files->items[i].name))
            return true;
    return false;
}

/* A tokenizer's files belong together: a base's chat_template.jinja would outrank the template inside an
 * adapter's tokenizer_config.json. */
drover_status usage_overlay(drover_files *files, const drover_files *top, drover_error *err) {
    bool vocabulary = drover_tokenizer_present(top), settings = drover_files_find(top, USAGE_TOKENIZER_FILE);
    drover_files joined = {0};
    drover_status status = drover_files_set_label(&joined, drover_files_label(top), err);
    for (size_t i = 0; i < files->count && status == DROVER_OK; i++) {
        const drover_file *file = &files->items[i];
        if (!(vocabulary && is_vocabulary(file->name)) && !(settings && is_tokenizer_setting(file->name)))
            status = drover_files_add(&joined, file->name, file->path, err);
    }
    for (size_t i = 0; i < top->count && status == DROVER_OK; i++)
        if (usage_is_side_file(top->items[i].name))
            status = drover_files_add(&joined, top->items[i].name, top->items[i].path, err);
    drover_files_free(files);
    *files = joined;
    return status;
}

drover_status usage_list_files(const drover_files *base, const drover_files *adapter, drover_files *out,
                               drover_error *err) {
    *out = (drover_files){0};
    const char *config = drover_files_find(base, "config.json"); /* It may name the tokenizer's family. */
    if (config)
        TRY(drover_files_add(out, "config.json", config, err));
    TRY(usage_overlay(out, base, err));
    return adapter ? usage_overlay(out, adapter, err) : DROVER_OK;
}

drover_status usage_read_object(const drover_files *files, const char *name, json_t **object,
                                drover_error *err) {
    const char *path = drover_files_find(files, name);
    if (!path)
        return (*object = json_object()) ? DROVER_OK : error_memory(err);
    TRY(json_read_file(path, USAGE_MAX_FILE_BYTES, object, err));
    if (json_is_object(*object))
        return DROVER_OK;
    json_decref(*object);
    *object = NULL;
    return error_input(err, "%s: it must hold an object", path);
}

/* ---- Settings ---- */

static drover_status read_stop_tokens(const json_t *generation, arena *memory, model_usage *out,
                                      drover_error *err) {
    const json_t *listed = json_object_get(generation, "eos_token_id");
    size_t count = json_is_array(listed) ? json_array_size(listed) : listed && !json_is_null(listed);
    if (count > MOST_STOP_TOKENS)
        return error_input(err, "eos_token_id lists more than 1,024 tokens");
    int32_t *tokens = ARENA_NEW(memory, int32_t, count + 1);
    if (!tokens)
        return error_memory(err);
    for (size_t i = 0; i < count; i++) {
        const json_t *token = json_is_array(listed) ? json_array_get(listed, i) : listed;
        if (!json_is_integer(token) || json_integer_value(token) < 0 || json_integer_value(token) > INT32_MAX)
            return error_input(err, "eos_token_id must be a token's id, or a list of them");
        tokens[i] = (int32_t)json_integer_value(token);
    }
    tokens[count] = out->tokenizer ? drover_tokenizer_special_id(out->tokenizer, DROVER_TOKEN_EOS) : -1;
    out->stop_tokens = tokens;
    out->stop_token_count = count + (tokens[count] >= 0);
    return DROVER_OK;
}

/* Other keys are left for later versions. */
static drover_status read_settings(const json_t *settings, arena *memory, model_usage *out,
                                   drover_error *err) {
    for (size_t i = 0; i < ARRAY_COUNT(TEXTS); i++) {
        const json_t *value = json_object_get(settings, TEXTS[i].key);
        if (value && !json_is_string(value))
            return error_input(err, "%s must be text", TEXTS[i].key);
        *(const char **)(void *)((char *)out + TEXTS[i].offset) =
            value ? arena_strdup(memory, json_string_value(value)) : NULL;
    }
    const json_t *chat = json_object_get(settings, "chat"), *length = json_object_get(settings, "max_length");
    const json_t *variables = json_object_get(settings, "chat_template_kwargs");
    if (chat && !json_is_boolean(chat))
        return error_input(err, "chat must be true or false");
    if (length && (json_integer_value(length) < 1 || json_integer_value(length) > UINT32_MAX))
        return error_input(err, "max_length must be a whole number above 0");
    if (variables && !json_is_object(variables))
        return error_input(err, "chat_template_kwargs must be an object");
    if (out->head.text_pair && !out->head.text)
        return error_input(err, "text_pair needs text");
    out->head.mnli_template = out->mnli_template;
    out->chat = json_is_true(chat);
    out->max_length = (uint32_t)json_integer_value(length);
    if (variables) {
        buffer text = {0};
        json_write(&text, variables, 0);
        out->chat_variables_json = arena_strdup(memory, buffer_text(&text));
        memory->failed |= text.failed;
        buffer_free(&text);
    }
    return arena_status(memory, err);
}

typedef drover_status object_reader(const json_t *object, arena *memory, model_usage *out, drover_error *err);

static drover_status read_file(const drover_files *files, const char *name, object_reader *read,
                               arena *memory, model_usage *out, drover_error *err) {
    json_t *object;
    TRY(usage_read_object(files, name, &object, err));
    drover_status status = read(object, memory, out, err);
    json_decref(object);
    return status == DROVER_ERROR_INPUT ? error_wrap(err, "%s", drover_files_find(files, name)) : status;
}

drover_status usage_read(const drover_files *files, arena *memory, model_usage *out, drover_error *err) {
    TRY(read_file(files, USAGE_GENERATION_FILE, read_stop_tokens, memory, out, err));
    return read_file(files, USAGE_FILE, read_settings, memory, out, err);
}

drover_status usage_read_head(const drover_model_info *base, const drover_adapter *adapter, arena *memory,
                              model_usage *out, drover_error *err) {
    static const classify_kind KINDS[] = {[DROVER_PROBLEM_SINGLE_LABEL] = CLASSIFY_SINGLE,
                                          [DROVER_PROBLEM_MULTI_LABEL] = CLASSIFY_MULTI,
                                          [DROVER_PROBLEM_REGRESSION] = CLASSIFY_SCORE};
    bool own = adapter && drover_adapter_label_count(adapter);
    size_t count = own ? drover_adapter_label_count(adapter) : base->label_count;
    const char **names = ARENA_NEW(memory, const char *, count);
    for (size_t i = 0; names && i < count; i++)
        names[i] = arena_strdup(memory, own ? drover_adapter_label(adapter, i) : base->labels[i]);
    out->head.kind = KINDS[own ? drover_adapter_problem_type(adapter) : drover_model_info_problem_type(base)];
    out->head.count = count;
    out->head.names = names;
    return arena_status(memory, err);
}

void usage_set_vocabulary(model_usage *usage, const drover_model_info *base, const drover_tokenizer *plain) {
    size_t size = usage->tokenizer && plain ? drover_tokenizer_size(usage->tokenizer) : 0;
    bool grown = size > base->vocab_size && size > drover_tokenizer_size(plain);
    usage->vocab_size = grown ? (uint32_t)size : base->vocab_size;
}

json_t *usage_to_json(const model_usage *usage) {
    json_t *settings = json_object();
    int failed = 0;
    for (size_t i = 0; i < ARRAY_COUNT(TEXTS); i++) {
        const char *text = *(const char *const *)(const void *)((const char *)usage + TEXTS[i].offset);
        if (text)
            failed |= json_object_set_new(settings, TEXTS[i].key, json_from_text(text));
    }
    if (usage->chat)
        failed |= json_object_set_new(settings, "chat", json_true());
    const char *variables = usage->chat_variables_json;
    if (variables)
        failed |= json_object_set_new(settings, "chat_template_kwargs",
                                      json_try_parse(variables, strlen(variables)));
    failed |= json_object_set_new(settings, "max_length", json_integer(usage->max_length));
    if (failed)
        json_decref(settings);
    return failed ? NULL : settings;
}
