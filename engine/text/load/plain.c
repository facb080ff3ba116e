/* Reads vocab.json with merges.txt, or vocab.txt. These hold only the model, so the rest of the tokenizer is
 * described here as transformers' class for the family would build it. */
#include "common/text.h"
#include "engine/text/spec.h"
#include "engine/text/tokenizer.h"

typedef drover_status line_reader(drover_tokenizer *t, char *line, size_t length, size_t index,
                                  drover_error *err);

static drover_status add_token_line(drover_tokenizer *t, char *line, size_t length, size_t index,
                                    drover_error *err) {
    return vocabulary_add(&t->model.vocabulary, line, length, (int64_t)index, err);
}

static drover_status add_merge_line(drover_tokenizer *t, char *line, size_t length, size_t index,
                                    drover_error *err) {
    (void)index;
    if (length == 0 || text_starts_with(line, "#version"))
        return DROVER_OK;
    char *space = memchr(line, ' ', length);
    if (!space)
        return error_input(err, "a merge must be two tokens and a space");
    size_t left_length = (size_t)(space - line);
    memmove(line + 1, line, left_length);
    return bpe_add_merge(&t->model, line + 1, left_length, length - 1, err);
}

static drover_status read_lines(drover_tokenizer *t, const char *path, line_reader *read, drover_error *err) {
    buffer text = {0};
    drover_status status = tokenizer_read_text(path, TOKENIZER_MAX_FILE_BYTES, &text, err);
    for (size_t at = 0, index = 0; status == DROVER_OK && at < text.size; index++) {
        char *line = text.data + at, *end = memchr(line, '\n', text.size - at);
        size_t length = end ? (size_t)(end - line) : text.size - at;
        at += length + 1;
        if (read(t, line, length - (length > 0 && line[length - 1] == '\r'), index, err) != DROVER_OK)
            status = error_wrap(err, "%s:%zu", path, index + 1);
    }
    buffer_free(&text);
    return status;
}

static json_t *describe_pipeline(const drover_tokenizer *t, const tokenizer_settings *s) {
    if (t->model.kind == &WORDPIECE_MODEL)
        return json_pack("{s{sssbsbsO*} s{ss} s{ss*}}", "normalizer", "type", "BertNormalizer", "lowercase",
                         spec_get_flag(s->config, "do_lower_case", true), "handle_chinese_chars",
                         spec_get_flag(s->config, "tokenize_chinese_chars", true), "strip_accents",
                         json_object_get(s->config, "strip_accents"), "pre_tokenizer", "type",
                         "BertPreTokenizer", "model", "unk_token", t->role_tokens[DROVER_TOKEN_UNK]);
    json_t *byte_level = json_pack("{sssbsb}", "type", "ByteLevel", "use_regex", s->family != FAMILY_QWEN2,
                                   "add_prefix_space", spec_get_flag(s->config, "add_prefix_space", false));
    if (s->family != FAMILY_QWEN2)
        return json_pack("{so}", "pre_tokenizer", byte_level);
    return json_pack("{s{ss} s{sss[{sss{ss}}o]}}", "normalizer", "type", "NFC", "pre_tokenizer", "type",
                     "Sequence", "pretokenizers", "type", "Split", "pattern", "Regex",
                     pattern_source(PATTERN_QWEN2), byte_level);
}

drover_status tokenizer_add_listed_tokens(drover_tokenizer *t, const drover_files *files,
                                          const tokenizer_settings *s, drover_error *err) {
    json_t *by_id = json_object_get(s->config, "added_tokens_decoder"), *by_text = NULL, *value;
    const char *key, *path = drover_files_find(files, "added_tokens.json");
    json_object_foreach(by_id, key, value) {
        uint64_t id;
        if (!text_to_u64(key, &id) || id > INT32_MAX)
            return error_input(err, "added_tokens_decoder has the key %s, which is not an id", key);
        TRY(tokenizer_add_token(t, value, (int64_t)id, false, err));
    }
    if (path && !by_id)
        TRY(json_read_file(path, TOKENIZER_MAX_SETTINGS_BYTES, &by_text, err));
    drover_status status = DROVER_OK;
    json_object_foreach(by_text, key, value) {
        json_t *content = json_string(key);
        if (status == DROVER_OK)
            status = json_is_integer(value)
                         ? tokenizer_add_token(t, content, json_integer_value(value), false, err)
                         : error_input(err, "added_tokens.json gives no id for %s", key);
        json_decref(content);
    }
    json_decref(by_text);
    return status;
}

/* A token that has an id already from added_tokens.json becomes special when it is named here. */
static drover_status add_special_token(drover_tokenizer *t, const json_t *spec, drover_error *err) {
    TRY(tokenizer_add_token(t, spec, -1, true, err));
    added_tokens_make_special(&t->added, json_get_text(spec, "content", json_string_value(spec)));
    return DROVER_OK;
}

static drover_status add_special_tokens(drover_tokenizer *t, const tokenizer_settings *s, drover_error *err) {
    /* transformers gives new ones their ids in this order. */
    static const drover_token_role ORDER[] = {DROVER_TOKEN_BOS, DROVER_TOKEN_EOS, DROVER_TOKEN_UNK,
                                              DROVER_TOKEN_SEP, DROVER_TOKEN_PAD, DROVER_TOKEN_CLS,
                                              DROVER_TOKEN_MASK};
    for (size_t i = 0; i < ARRAY_COUNT(ORDER); i++) {
        if (!t->role_tokens[ORDER[i]])
            continue;
        const json_t *given = settings_get(s, TOKENIZER_ROLE_KEYS[ORDER[i]]);
        json_t *plain = json_pack("{sssb}", "content", t->role_tokens[ORDER[i]], "lstrip",
                                  s->family == FAMILY_ROBERTA && ORDER[i] == DROVER_TOKEN_MASK);
        drover_status status = add_special_token(t, json_is_object(given) ? given : plain, err);
        json_decref(plain);
        TRY(status);
    }
    const json_t *extra = settings_get(s, "extra_special_tokens");
    if (json_array_size(extra) == 0)
        extra = settings_get(s, "additional_special_tokens");
    for (size_t i = 0; i < json_array_size(extra); i++)
        TRY(add_special_token(t, json_array_get(extra, i), err));
    return DROVER_OK;
}

static drover_status load_postprocessor(drover_tokenizer *t, const tokenizer_settings *s, drover_error *err) {
    json_t *spec = json_null();
    bool as_bert = t->model.kind == &WORDPIECE_MODEL || s->family == FAMILY_DEBERTA;
    if (as_bert || s->family == FAMILY_ROBERTA || s->family == FAMILY_XLM_ROBERTA)
        spec = json_pack("{sss[ni]s[ni]}", "type", as_bert ? "BertProcessing" : "RobertaProcessing", "cls",
                         drover_tokenizer_special_id(t, DROVER_TOKEN_CLS), "sep",
                         drover_tokenizer_special_id(t, DROVER_TOKEN_SEP));
    postprocessor *p = &t->postprocessor;
    drover_status status =
        spec ? postprocessor_parse(p, spec, drover_tokenizer_size(t), err) : error_memory(err);
    json_decref(spec);
    if (p->adds_tokens)
        return status;
    bool is_t5 = s->family == FAMILY_T5, spelt = token_model_is_spelt(&t->model);
    bool bos = !is_t5 && spec_get_flag(s->config, "add_bos_token", spelt);
    bool eos = is_t5 || (spelt && spec_get_flag(s->config, "add_eos_token", false));
    postprocessor_surround(p, bos ? drover_tokenizer_special_id(t, DROVER_TOKEN_BOS) : -1,
                           eos ? drover_tokenizer_special_id(t, DROVER_TOKEN_EOS) : -1, !is_t5);
    return status;
}

drover_status tokenizer_complete(drover_tokenizer *t, const json_t *pipeline, const drover_files *files,
                                 const tokenizer_settings *s, drover_error *err) {
    TRY(tokenizer_load_pipeline(t, pipeline, err));
    TRY(tokenizer_add_listed_tokens(t, files, s, err));
    TRY(add_special_tokens(t, s, err));
    return load_postprocessor(t, s, err);
}

drover_status tokenizer_load_plain(drover_tokenizer *t, const drover_files *files,
                                   const tokenizer_settings *s, drover_error *err) {
    const char *map = drover_files_find(files, "vocab.json"),
               *merges = drover_files_find(files, "merges.txt");
    const char *list = drover_files_find(files, "vocab.txt");
    bool listed = s->family == FAMILY_BERT || (!s->class_name[0] && !(map && merges));
    t->model.kind = listed ? &WORDPIECE_MODEL : &BPE_MODEL;
    if (listed ? !list : s->family >= FAMILY_UNKNOWN || !map || !merges)
        return error_input(err,
                           "%s has no tokenizer.json, and its other files do not describe a tokenizer of "
                           "GPT-2's, Qwen2's, RoBERTa's or BERT's class (its class is %s)",
                           t->label, s->class_name[0] ? s->class_name : "not stated");
    TRY(listed ? read_lines(t, list, add_token_line, err) : tokenizer_load_vocabulary(t, map, err));
    TRY(settings_apply(s, files, t, err));
    json_t *pipeline = describe_pipeline(t, s);
    drover_status status = pipeline ? tokenizer_complete(t, pipeline, files, s, err) : error_memory(err);
    json_decref(pipeline);
    if (status != DROVER_OK)
        return error_wrap(err, "%s", t->label);
    return listed ? DROVER_OK : read_lines(t, merges, add_merge_line, err);
}
