#include "engine/text/tokenizer.h"

#include <stdlib.h>
#include <string.h>

#include "common/file.h"
#include "common/text.h"
#include "engine/text/jinja/jinja.h"

drover_status tokenizer_refuse_pointer(const char *path, const buffer *contents, drover_error *err) {
    if (text_starts_with(buffer_text(contents), "version https://git-lfs"))
        return error_input(err, "%s is a Git LFS pointer; run `git lfs pull` in its repository", path);
    return DROVER_OK;
}

drover_status tokenizer_read_text(const char *path, size_t max_bytes, buffer *text, drover_error *err) {
    TRY(file_read(path, max_bytes, text, err));
    if (!buffer_reserve(text, 1))
        return error_memory(err);
    buffer_resize(text, text->size);
    if (text_starts_with(text->data, "\xEF\xBB\xBF")) {
        text->size -= 3;
        memmove(text->data, text->data + 3, text->size + 1);
    }
    TRY(tokenizer_refuse_pointer(path, text, err));
    size_t valid = text_utf8_prefix(text->data, text->size), line = 1;
    for (size_t i = 0; valid < text->size && i < valid; i++)
        line += text->data[i] == '\n';
    if (valid < text->size)
        return error_input(err, "%s:%zu: not valid UTF-8", path, line);
    return DROVER_OK;
}

bool drover_tokenizer_present(const drover_files *files) {
    return drover_files_find(files, "tokenizer.json") || drover_files_find(files, "vocab.txt") ||
           tokenizer_find_sentencepiece(files) ||
           (drover_files_find(files, "vocab.json") && drover_files_find(files, "merges.txt"));
}

static drover_status load(drover_tokenizer *t, const drover_files *files, tokenizer_settings *settings,
                          drover_error *err) {
    t->label = arena_strdup(&t->memory, drover_files_label(files));
    TRY(arena_status(&t->memory, err));
    if (!drover_tokenizer_present(files))
        return error_input(
            err,
            "%s has no tokenizer: no tokenizer.json, vocab.json with merges.txt, vocab.txt, or .model file",
            t->label);
    TRY(settings_read(settings, files, err));
    const char *path = drover_files_find(files, "tokenizer.json");
    if (path) {
        TRY(tokenizer_load_json(t, path, err));
        TRY(settings_apply(settings, files, t, err));
        if (tokenizer_add_listed_tokens(t, files, settings, err) != DROVER_OK)
            return error_wrap(err, "%s", t->label);
    } else if (tokenizer_find_sentencepiece(files) && settings->family >= FAMILY_UNKNOWN) {
        TRY(tokenizer_load_sentencepiece(t, files, settings, err));
    } else {
        TRY(tokenizer_load_plain(t, files, settings, err));
    }
    return added_tokens_finish(&t->added, &t->normalizer, err);
}

drover_status drover_tokenizer_open(const drover_files *files, drover_tokenizer **out, drover_error *err) {
    *out = calloc(1, sizeof **out);
    if (!*out)
        return error_memory(err);
    tokenizer_settings settings = {0};
    drover_status status = load(*out, files, &settings, err);
    settings_free(&settings);
    if (status != DROVER_OK) {
        drover_tokenizer_free(*out);
        *out = NULL;
    }
    return status;
}

void drover_tokenizer_free(drover_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    added_tokens_free(&tokenizer->added);
    normalizer_free(&tokenizer->normalizer);
    pretokenizer_free(&tokenizer->pretokenizer);
    token_model_free(&tokenizer->model);
    jinja_free(tokenizer->template);
    buffer_free(&tokenizer->ids);
    buffer_free(&tokenizer->graded);
    arena_free(&tokenizer->memory);
    free(tokenizer);
}

int32_t drover_tokenizer_special_id(const drover_tokenizer *tokenizer, drover_token_role role) {
    const char *token = tokenizer->role_tokens[role];
    return token ? drover_tokenizer_token_id(tokenizer, token) : -1;
}

int32_t drover_tokenizer_token_id(const drover_tokenizer *tokenizer, const char *token) {
    int32_t id = vocabulary_find(&tokenizer->added.vocabulary, token, strlen(token));
    return id >= 0 ? id : vocabulary_find(&tokenizer->model.vocabulary, token, strlen(token));
}

const char *drover_tokenizer_token(const drover_tokenizer *tokenizer, int32_t id) {
    size_t length;
    const char *token = vocabulary_token(&tokenizer->added.vocabulary, id, &length);
    return token ? token : vocabulary_token(&tokenizer->model.vocabulary, id, &length);
}

size_t drover_tokenizer_size(const drover_tokenizer *tokenizer) {
    size_t added = vocabulary_id_limit(&tokenizer->added.vocabulary);
    size_t model = vocabulary_id_limit(&tokenizer->model.vocabulary);
    return added > model ? added : model;
}

drover_status drover_tokenizer_add_token(drover_tokenizer *tokenizer, const char *token, int32_t *id,
                                         drover_error *err) {
    json_t *content = token[0] ? json_string(token) : NULL;
    drover_status status = content ? tokenizer_add_token(tokenizer, content, -1, false, err)
                                   : error_input(err, "a token to add is empty, or is not valid UTF-8");
    json_decref(content);
    *id = drover_tokenizer_token_id(tokenizer, token);
    return status == DROVER_OK ? added_tokens_finish(&tokenizer->added, &tokenizer->normalizer, err) : status;
}

uint64_t drover_tokenizer_dropped_bytes(const drover_tokenizer *tokenizer) {
    return tokenizer->model.dropped_bytes;
}
