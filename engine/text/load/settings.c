#include <strings.h>

#include "engine/text/spec.h"
#include "engine/text/tokenizer.h"

const char *const TOKENIZER_ROLE_KEYS[DROVER_TOKEN_ROLES] = {
    "bos_token", "eos_token", "pad_token", "unk_token", "cls_token", "sep_token", "mask_token",
};

#define END_OF_TEXT "<|endoftext|>"

static const char *const DEFAULT_ROLES[][DROVER_TOKEN_ROLES] = {
    [FAMILY_GPT2] = {END_OF_TEXT, END_OF_TEXT, NULL, END_OF_TEXT},
    [FAMILY_QWEN2] = {NULL, END_OF_TEXT, END_OF_TEXT, END_OF_TEXT},
    [FAMILY_ROBERTA] = {"<s>", "</s>", "<pad>", "<unk>", "<s>", "</s>", "<mask>"},
    [FAMILY_BERT] = {NULL, NULL, "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"},
    [FAMILY_UNKNOWN] = {NULL},
    [FAMILY_LLAMA] = {"<s>", "</s>", NULL, "<unk>"},
    [FAMILY_GEMMA] = {"<bos>", "<eos>", "<pad>", "<unk>", NULL, NULL, "<mask>"},
    [FAMILY_T5] = {NULL, "</s>", "<pad>", "<unk>"},
    [FAMILY_XLM_ROBERTA] = {"<s>", "</s>", "<pad>", "<unk>", "<s>", "</s>", "<mask>"},
    [FAMILY_DEBERTA] = {"[CLS]", "[SEP]", "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"},
};

/* `name` is a class, such as GPT2TokenizerFast, or a model type, such as gpt2. */
static tokenizer_family family_of(const char *name) {
    static const struct {
        const char *stem;
        tokenizer_family family;
    } STEMS[] = {
        {"gpt2", FAMILY_GPT2},
        {"qwen2", FAMILY_QWEN2},
        {"qwen3", FAMILY_QWEN2},
        {"roberta", FAMILY_ROBERTA},
        {"bart", FAMILY_ROBERTA},
        {"bert", FAMILY_BERT},
        {"distilbert", FAMILY_BERT},
        {"gptneox", FAMILY_GPT2},
        {"gpt_neox", FAMILY_GPT2},
        {"llama", FAMILY_LLAMA},
        {"mistral", FAMILY_LLAMA},
        {"phi3", FAMILY_LLAMA},
        {"gemma", FAMILY_GEMMA},
        {"gemma3_text", FAMILY_GEMMA},
        {"t5", FAMILY_T5},
        {"xlmroberta", FAMILY_XLM_ROBERTA},
        {"xlm-roberta", FAMILY_XLM_ROBERTA},
        {"debertav2", FAMILY_DEBERTA},
        {"deberta-v2", FAMILY_DEBERTA},
    };
    for (size_t i = 0; i < ARRAY_COUNT(STEMS); i++) {
        size_t length = strlen(STEMS[i].stem);
        if (strncasecmp(name, STEMS[i].stem, length) == 0 &&
            (name[length] == 0 || strncmp(name + length, "Tokenizer", strlen("Tokenizer")) == 0))
            return STEMS[i].family;
    }
    return FAMILY_UNKNOWN;
}

static drover_status read_object(const drover_files *files, const char *name, json_t **out,
                                 drover_error *err) {
    const char *path = drover_files_find(files, name);
    if (!path)
        return DROVER_OK;
    buffer text = {0};
    drover_status status = tokenizer_read_text(path, TOKENIZER_MAX_SETTINGS_BYTES, &text, err);
    if (status == DROVER_OK)
        status = json_parse(path, text.data, text.size, out, err);
    buffer_free(&text);
    return status;
}

drover_status settings_read(tokenizer_settings *s, const drover_files *files, drover_error *err) {
    TRY(read_object(files, "tokenizer_config.json", &s->config, err));
    TRY(read_object(files, "special_tokens_map.json", &s->special_tokens, err));
    s->class_name = json_get_text(s->config, "tokenizer_class", NULL);
    if (!s->class_name) {
        TRY(read_object(files, "config.json", &s->model_config, err));
        s->class_name = json_get_text(s->model_config, "tokenizer_class",
                                      json_get_text(s->model_config, "model_type", ""));
    }
    s->family = family_of(s->class_name);
    return DROVER_OK;
}

void settings_free(tokenizer_settings *s) {
    json_decref(s->config);
    json_decref(s->special_tokens);
    json_decref(s->model_config);
}

const json_t *settings_get(const tokenizer_settings *s, const char *key) {
    const json_t *own = json_object_get(s->config, key), *mapped = json_object_get(s->special_tokens, key);
    /* In folders from before added_tokens_decoder, the map has the last word. */
    return mapped && (!own || !json_object_get(s->config, "added_tokens_decoder")) ? mapped : own;
}

static tokenizer_family guess_family(const drover_tokenizer *t) {
    if (t->model.kind == &WORDPIECE_MODEL)
        return FAMILY_BERT;
    return drover_tokenizer_token_id(t, END_OF_TEXT) >= 0 ? FAMILY_GPT2 : FAMILY_UNKNOWN;
}

static void apply_roles(const tokenizer_settings *s, drover_tokenizer *t) {
    tokenizer_family family = s->class_name[0] ? s->family : guess_family(t);
    /* Llama 3 has the model type of Llama 2, and nothing of its tokenizer. */
    if (family_is_sentencepiece(family) && !token_model_is_spelt(&t->model))
        family = FAMILY_UNKNOWN;
    for (int role = 0; role < DROVER_TOKEN_ROLES; role++) {
        const json_t *value = settings_get(s, TOKENIZER_ROLE_KEYS[role]);
        const char *token =
            value ? json_get_text(value, "content", json_string_value(value)) : DEFAULT_ROLES[family][role];
        t->role_tokens[role] = token ? arena_strdup(&t->memory, token) : NULL;
    }
}

static drover_status apply_template(const tokenizer_settings *s, const drover_files *files,
                                    drover_tokenizer *t, drover_error *err) {
    const char *path = drover_files_find(files, "chat_template.jinja");
    if (path) {
        buffer text = {0};
        drover_status status = tokenizer_read_text(path, TOKENIZER_MAX_SETTINGS_BYTES, &text, err);
        if (status == DROVER_OK)
            t->template_source = arena_copy(&t->memory, text.data, text.size);
        t->template_length = text.size;
        buffer_free(&text);
        return status;
    }
    const json_t *named = json_object_get(s->config, "chat_template"), *source = named;
    for (size_t i = 0; i < json_array_size(named); i++)
        if (strcmp(json_get_text(json_array_get(named, i), "name", ""), "default") == 0)
            source = json_object_get(json_array_get(named, i), "template");
    if (json_is_string(source)) {
        t->template_length = json_string_length(source);
        t->template_source = arena_copy(&t->memory, json_string_value(source), t->template_length);
    }
    return DROVER_OK;
}

drover_status settings_apply(const tokenizer_settings *s, const drover_files *files, drover_tokenizer *t,
                             drover_error *err) {
    apply_roles(s, t);
    t->truncates_left = strcmp(json_get_text(s->config, "truncation_side", ""), "left") == 0;
    TRY(apply_template(s, files, t, err));
    return arena_status(&t->memory, err);
}
