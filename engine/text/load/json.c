/* Reads tokenizer.json: its two long lists straight into the model, and all the rest as a tree. A tree of
 * their hundreds of thousands of strings would take longer than all else before a model's first token. */
#include <stdlib.h>

#include "engine/text/spec.h"
#include "engine/text/tokenizer.h"

typedef struct {
    drover_tokenizer *tokenizer;
    const char *path;
    buffer text, joined;
    json_reader reader;
    json_reader merges; /* At their start, if they had to wait for the vocabulary. */
    bool has_vocabulary, has_merges;
    json_t *root;
    drover_error *err;
} tokenizer_file;

/* Gives a failure its place: that of the reader, or else the one in `f->err`. */
static drover_status locate(const tokenizer_file *f, const json_reader *r) {
    return r->failed ? json_reader_error(r, f->path, f->text.data, f->err)
                     : error_wrap(f->err, "%s:%u", f->path, r->line);
}

/* The reference divides a number's digits by a power of ten, which may be one bit off. Ties between ways to
 * cut a word hang on that bit. */
static double read_score(const json_reader *r) {
    char text[64] = "";
    memcpy(text, r->text, r->length < sizeof text ? r->length : sizeof text - 1);
    const char *at = text + (text[0] == '-');
    uint64_t digits = 0;
    double scale = 1;
    for (bool fraction = false; (*at == '.' || (*at >= '0' && *at <= '9')) && digits < UINT64_MAX / 10 - 1;
         at++) {
        scale *= fraction ? 10 : 1;
        digits = *at == '.' ? digits : 10 * digits + (uint64_t)(*at - '0');
        fraction |= *at == '.';
    }
    return *at ? strtod(text, NULL) : (text[0] == '-' ? -1 : 1) * (double)digits / scale;
}

static drover_status read_vocabulary(tokenizer_file *f, json_token token) {
    json_reader *r = &f->reader;
    token_model *m = &f->tokenizer->model;
    int64_t id;
    f->has_vocabulary = true;
    if (token == JSON_TOKEN_OBJECT) {
        while ((token = json_next(r)) == JSON_TOKEN_NUMBER && json_whole_number(r, &id))
            TRY(vocabulary_add(&m->vocabulary, r->key, r->key_length, id, f->err));
    } else if (token == JSON_TOKEN_ARRAY) {
        while ((token = json_next(r)) == JSON_TOKEN_ARRAY && json_next(r) == JSON_TOKEN_STRING) {
            f->joined.size = 0;
            buffer_append(&f->joined, r->text, r->length);
            TRY(buffer_status(&f->joined, f->err));
            if (json_next(r) != JSON_TOKEN_NUMBER)
                break;
            TRY(unigram_add_token(m, buffer_text(&f->joined), f->joined.size, read_score(r), f->err));
            if (json_next(r) != JSON_TOKEN_CLOSE)
                break;
        }
    }
    if (token != JSON_TOKEN_CLOSE)
        return error_input(f->err,
                           "the vocabulary must be a map of tokens to ids, or a list of tokens with scores");
    return DROVER_OK;
}

/* Reads "a b" or ["a", "b"] as "ab". */
static bool read_merge(json_reader *r, json_token token, buffer *joined, size_t *left_length) {
    joined->size = 0;
    if (token == JSON_TOKEN_STRING) {
        const char *space = memchr(r->text, ' ', r->length);
        if (!space)
            return false;
        *left_length = (size_t)(space - r->text);
        buffer_append(joined, r->text, *left_length);
        buffer_append(joined, space + 1, r->length - *left_length - 1);
        return true;
    }
    for (int part = 0; part < 2; part++) {
        if (token != JSON_TOKEN_ARRAY || json_next(r) != JSON_TOKEN_STRING)
            return false;
        *left_length = joined->size;
        buffer_append(joined, r->text, r->length);
    }
    return json_next(r) == JSON_TOKEN_CLOSE;
}

static drover_status read_merges(tokenizer_file *f, json_reader *r) {
    json_token token;
    for (size_t left_length;
         (token = json_next(r)) > JSON_TOKEN_CLOSE && read_merge(r, token, &f->joined, &left_length);) {
        TRY(buffer_status(&f->joined, f->err));
        TRY(bpe_add_merge(&f->tokenizer->model, buffer_text(&f->joined), left_length, f->joined.size,
                          f->err));
    }
    return token == JSON_TOKEN_CLOSE ? DROVER_OK
                                     : error_input(f->err, "the merges must be a list of pairs of tokens");
}

static drover_status begin_merges(tokenizer_file *f, const json_t *model) {
    f->has_merges = true;
    /* With a prefix, which is refused by name later, the merges would seem broken. */
    if (f->has_vocabulary && !json_get_text(model, "continuing_subword_prefix", "")[0])
        return read_merges(f, &f->reader);
    f->merges = f->reader;
    f->merges.unescaped_key = f->merges.unescaped_text = (buffer){0};
    return json_skip(&f->reader, JSON_TOKEN_ARRAY) ? DROVER_OK : DROVER_ERROR_INPUT;
}

/* Fills `object`, which is the root or its model. */
static drover_status read_members(tokenizer_file *f, json_t *object) {
    json_reader *r = &f->reader;
    bool in_model = object != f->root;
    for (json_token token; (token = json_next(r)) > JSON_TOKEN_CLOSE;) {
        bool is_model = !in_model && token == JSON_TOKEN_OBJECT && json_key_is(r, "model");
        bool is_vocabulary = in_model && !f->has_vocabulary && json_key_is(r, "vocab");
        bool is_merges = in_model && !f->has_merges && token == JSON_TOKEN_ARRAY && json_key_is(r, "merges");
        char key[64]; /* Reading the value overwrites the reader's. None that we know is as long. */
        snprintf(key, sizeof key, "%.*s", (int)r->key_length, r->key);
        json_t *value = is_model || is_vocabulary || is_merges ? json_object() : json_read_tree(r, token);
        if (json_object_set_new_nocheck(object, key, value) != 0)
            return error_memory(f->err);
        TRY(is_model        ? read_members(f, value)
            : is_vocabulary ? read_vocabulary(f, token)
            : is_merges     ? begin_merges(f, object)
                            : DROVER_OK);
    }
    return r->failed ? DROVER_ERROR_INPUT : DROVER_OK;
}

drover_status tokenizer_load_pipeline(drover_tokenizer *t, const json_t *root, drover_error *err) {
    TRY(normalizer_parse(&t->normalizer, json_object_get(root, "normalizer"), err));
    TRY(pretokenizer_parse(&t->pretokenizer, json_object_get(root, "pre_tokenizer"), err));
    t->model.wordpiece.tidy = spec_get_flag(json_object_get(root, "decoder"), "cleanup", true);
    TRY(token_model_configure(&t->model, json_object_get(root, "model"), t->pretokenizer.byte_level, err));
    return token_model_is_spelt(&t->model) ? decoder_parse(&t->decoder, json_object_get(root, "decoder"), err)
                                           : DROVER_OK;
}

drover_status tokenizer_add_token(drover_tokenizer *t, const json_t *spec, int64_t id, bool special,
                                  drover_error *err) {
    const json_t *content = json_is_object(spec) ? json_object_get(spec, "content") : spec;
    if (!json_is_string(content))
        return error_input(err, "an added token has no content");
    special = spec_get_flag(spec, "special", special);
    added_token token = {
        .text = json_string_value(content),
        .length = json_string_length(content),
        .special = special,
        .normalized = spec_get_flag(spec, "normalized", !special),
        .lstrip = spec_get_flag(spec, "lstrip", false),
        .rstrip = spec_get_flag(spec, "rstrip", false),
        .single_word = spec_get_flag(spec, "single_word", false),
    };
    token.id = vocabulary_find(&t->model.vocabulary, token.text, token.length);
    if (token.id < 0)
        token.id = id < 0 ? (int32_t)drover_tokenizer_size(t) : id < INT32_MAX ? (int32_t)id : INT32_MAX;
    return added_tokens_add(&t->added, token, err);
}

static drover_status choose_model(const tokenizer_file *f, const json_t *spec) {
    const token_model_kind *kind = f->tokenizer->model.kind = token_model_kind_of(spec);
    if (!json_is_object(spec))
        return error_input(f->err, "it has no model");
    if (!kind)
        return error_input(f->err, "the model %s is not supported",
                           json_get_text(spec, "type", "in this file"));
    if (!f->has_vocabulary || (kind == &BPE_MODEL && !f->has_merges))
        return error_input(f->err, "its model has no %s", f->has_vocabulary ? "merges" : "vocab");
    return DROVER_OK;
}

static drover_status load_tokens_round_text(drover_tokenizer *t, const json_t *root, drover_error *err) {
    /* Like the reference, number new tokens in order, whatever ids the file states. */
    const json_t *added = json_object_get(root, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++)
        TRY(tokenizer_add_token(t, json_array_get(added, i), -1, false, err));
    return postprocessor_parse(&t->postprocessor, json_object_get(root, "post_processor"),
                               drover_tokenizer_size(t), err);
}

static drover_status read_vocabulary_file(tokenizer_file *f, json_token first) {
    return read_vocabulary(f, first) == DROVER_OK && json_finish(&f->reader) ? DROVER_OK
                                                                             : locate(f, &f->reader);
}

static drover_status read_tokenizer_file(tokenizer_file *f, json_token first) {
    drover_tokenizer *t = f->tokenizer;
    if (!(f->root = json_object()))
        return error_memory(f->err);
    if (first != JSON_TOKEN_OBJECT)
        json_fail(&f->reader, "an object was expected");
    if (read_members(f, f->root) != DROVER_OK || !json_finish(&f->reader))
        return locate(f, &f->reader);
    if (choose_model(f, json_object_get(f->root, "model")) != DROVER_OK ||
        tokenizer_load_pipeline(t, f->root, f->err) != DROVER_OK ||
        load_tokens_round_text(t, f->root, f->err) != DROVER_OK)
        return error_wrap(f->err, "%s", f->path);
    return !f->merges.at || read_merges(f, &f->merges) == DROVER_OK ? DROVER_OK : locate(f, &f->merges);
}

static drover_status load(drover_tokenizer *t, const char *path,
                          drover_status (*read)(tokenizer_file *, json_token), drover_error *err) {
    tokenizer_file f = {.tokenizer = t, .path = path, .err = err};
    drover_status status = tokenizer_read_text(path, TOKENIZER_MAX_FILE_BYTES, &f.text, err);
    f.reader = json_reader_over(f.text.data, f.text.size);
    if (status == DROVER_OK)
        status = read(&f, json_next(&f.reader));
    json_reader_free(&f.reader);
    json_reader_free(&f.merges);
    buffer_free(&f.text);
    buffer_free(&f.joined);
    json_decref(f.root);
    return status;
}

drover_status tokenizer_load_json(drover_tokenizer *t, const char *path, drover_error *err) {
    return load(t, path, read_tokenizer_file, err);
}

drover_status tokenizer_load_vocabulary(drover_tokenizer *t, const char *path, drover_error *err) {
    return load(t, path, read_vocabulary_file, err);
}
