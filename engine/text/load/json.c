/* Reads tokenizer.json: its two long lists with a json_scan, and all the rest as a tree. */
#include "engine/text/spec.h"
#include "engine/text/tokenizer.h"

enum { MAX_WORD_CHARACTERS = 10000 };

static drover_status scan_vocabulary(drover_tokenizer *t, json_scan *scan, buffer *token, drover_error *err) {
    bool valid = json_scan_accept(scan, '{');
    while (valid) {
        int64_t id;
        token->size = 0;
        valid = json_scan_string(scan, token) && json_scan_accept(scan, ':') && json_scan_id(scan, &id);
        TRY(buffer_status(token, err));
        if (valid)
            TRY(vocabulary_add(&t->vocabulary, buffer_text(token), token->size, id, err));
        if (valid && json_scan_accept(scan, '}'))
            return DROVER_OK;
        valid = valid && json_scan_accept(scan, ',');
    }
    if (scan->text[scan->at] == 0)
        return error_input(err, "the file is truncated");
    return error_input(err, "the vocabulary must be a map of tokens to ids");
}

drover_status tokenizer_load_vocabulary(drover_tokenizer *t, json_scan *scan, drover_error *err) {
    buffer token = {0};
    drover_status status = scan_vocabulary(t, scan, &token, err);
    buffer_free(&token);
    return status;
}

/* Reads "a b" or ["a", "b"] as "ab". */
static bool scan_merge(json_scan *scan, buffer *joined, size_t *left_length) {
    joined->size = 0;
    bool pair = json_scan_accept(scan, '[');
    if (!json_scan_string(scan, joined))
        return false;
    *left_length = joined->size;
    if (pair)
        return json_scan_accept(scan, ',') && json_scan_string(scan, joined) && json_scan_accept(scan, ']');
    char *space = joined->size ? memchr(joined->data, ' ', joined->size) : NULL;
    if (!space)
        return false;
    *left_length = (size_t)(space - joined->data);
    memmove(space, space + 1, --joined->size - *left_length);
    return true;
}

static drover_status scan_merges(drover_tokenizer *t, json_scan *scan, buffer *joined, drover_error *err) {
    bool valid = json_scan_accept(scan, '[');
    if (valid && json_scan_accept(scan, ']'))
        return DROVER_OK;
    while (valid) {
        size_t left_length = 0;
        valid = scan_merge(scan, joined, &left_length);
        TRY(buffer_status(joined, err));
        if (valid)
            TRY(bpe_add_merge(&t->bpe, buffer_text(joined), left_length, joined->size, err));
        if (valid && json_scan_accept(scan, ']'))
            return DROVER_OK;
        valid = valid && json_scan_accept(scan, ',');
    }
    return error_input(err, "the merges must be a list of pairs of tokens");
}

static drover_status load_wordpiece(drover_tokenizer *t, const json_t *model, drover_error *err) {
    const char *unknown = json_get_text(model, "unk_token", "[UNK]");
    t->wordpiece = (wordpiece){
        .vocabulary = &t->vocabulary,
        .prefix = arena_strdup(&t->memory, json_get_text(model, "continuing_subword_prefix", "##")),
        .max_characters = (size_t)json_get_integer(model, "max_input_chars_per_word", 100),
        .unknown_id = vocabulary_find(&t->vocabulary, unknown, strlen(unknown)),
    };
    if (t->pretokenizer.byte_level)
        return error_input(err, "WordPiece with the ByteLevel pre-tokenizer is not supported");
    if (t->wordpiece.unknown_id < 0)
        return error_input(err, "the vocabulary lacks its unknown token, %s", unknown);
    if (t->wordpiece.max_characters > MAX_WORD_CHARACTERS)
        return error_input(err, "max_input_chars_per_word is not from 0 to %d", MAX_WORD_CHARACTERS);
    return arena_status(&t->memory, err);
}

static drover_status load_bpe(drover_tokenizer *t, const json_t *model, drover_error *err) {
    if (!t->pretokenizer.byte_level)
        return error_input(err, "BPE without the ByteLevel pre-tokenizer is not supported");
    const char *unsupported = json_get_double(model, "dropout", 0) != 0 ? "dropout"
                              : json_get_text(model, "continuing_subword_prefix", "")[0]
                                  ? "continuing_subword_prefix"
                              : json_get_text(model, "end_of_word_suffix", "")[0] ? "end_of_word_suffix"
                                                                                  : NULL;
    if (unsupported)
        return error_input(err, "BPE with %s is not supported", unsupported);
    TRY(bpe_init(&t->bpe, &t->vocabulary, err));
    t->bpe.fuse_unknown = spec_get_flag(model, "fuse_unk", false);
    t->bpe.ignore_merges = spec_get_flag(model, "ignore_merges", false);
    const char *unknown = json_get_text(model, "unk_token", NULL);
    if (unknown)
        t->bpe.unknown_id = vocabulary_find(&t->vocabulary, unknown, strlen(unknown));
    return DROVER_OK;
}

drover_status tokenizer_load_pipeline(drover_tokenizer *t, const json_t *root, drover_error *err) {
    TRY(normalizer_parse(&t->normalizer, json_object_get(root, "normalizer"), err));
    TRY(pretokenizer_parse(&t->pretokenizer, json_object_get(root, "pre_tokenizer"), err));
    t->tidy_decoding = spec_get_flag(json_object_get(root, "decoder"), "cleanup", true);
    const json_t *model = json_object_get(root, "model");
    return t->is_wordpiece ? load_wordpiece(t, model, err) : load_bpe(t, model, err);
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
    token.id = vocabulary_find(&t->vocabulary, token.text, token.length);
    if (token.id < 0)
        token.id = id < 0 ? (int32_t)drover_tokenizer_size(t) : id < INT32_MAX ? (int32_t)id : INT32_MAX;
    return added_tokens_add(&t->added, token, err);
}

/* Older files do not say what their model is. */
static drover_status choose_model(drover_tokenizer *t, const json_t *model, drover_error *err) {
    if (!json_is_object(model))
        return error_input(err, "it has no model");
    bool untyped = !json_object_get(model, "type");
    t->is_wordpiece =
        spec_is(model, "WordPiece") || (untyped && json_object_get(model, "max_input_chars_per_word"));
    if (!t->is_wordpiece && !spec_is(model, "BPE") && !(untyped && json_object_get(model, "merges")))
        return error_input(err, "the model %s is not supported: only byte-level BPE and WordPiece are",
                           json_get_text(model, "type", "in this file"));
    if (spec_get_flag(model, "byte_fallback", false))
        return error_input(err, "BPE with byte_fallback, as SentencePiece has it, is not supported");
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

typedef struct {
    const char *path;
    buffer text, scratch;
    json_scan vocabulary, merges; /* At the start of each, or at 0 where it was not found. */
    json_t *root;
} tokenizer_file;

/* Finds a member of the model, and overwrites it in the copy with a 0 and blanks, keeping its lines. */
static json_scan cut_out(tokenizer_file *f, json_scan scan, const char *key) {
    json_scan start = {scan.text, 0};
    if (!json_scan_member(&scan, key))
        return start;
    size_t at = scan.at;
    if (!json_scan_skip(&scan) || scan.at == at)
        return start;
    start.at = at;
    for (; at < scan.at; at++)
        f->scratch.data[at] = f->scratch.data[at] == '\n' ? '\n' : 0;
    f->scratch.data[start.at] = '0';
    return start;
}

static drover_status parse_all_but_lists(tokenizer_file *f, drover_error *err) {
    if (memchr(f->text.data, 0, f->text.size))
        return error_input(err, "%s: not valid JSON: it holds NUL", f->path);
    buffer_append(&f->scratch, f->text.data, f->text.size + 1);
    TRY(buffer_status(&f->scratch, err));
    json_scan model = {f->text.data, 0};
    if (json_scan_member(&model, "model")) {
        f->vocabulary = cut_out(f, model, "vocab");
        f->merges = cut_out(f, model, "merges");
    }
    size_t kept = 0;
    for (size_t i = 0; i < f->text.size; i++)
        if (f->scratch.data[i])
            f->scratch.data[kept++] = f->scratch.data[i];
    return json_parse(f->path, f->scratch.data, kept, &f->root, err);
}

static drover_status load_file(drover_tokenizer *t, tokenizer_file *f, drover_error *err) {
    TRY(tokenizer_read_text(f->path, TOKENIZER_MAX_FILE_BYTES, &f->text, err));
    TRY(parse_all_but_lists(f, err));
    if (choose_model(t, json_object_get(f->root, "model"), err) != DROVER_OK)
        return error_wrap(err, "%s", f->path);
    if (f->vocabulary.at == 0 || (!t->is_wordpiece && f->merges.at == 0))
        return error_input(err, "%s: its model has no %s", f->path, f->vocabulary.at ? "merges" : "vocab");
    if (tokenizer_load_vocabulary(t, &f->vocabulary, err) != DROVER_OK)
        return error_wrap(err, "%s:%zu", f->path, json_scan_line(&f->vocabulary));
    if (tokenizer_load_pipeline(t, f->root, err) != DROVER_OK ||
        load_tokens_round_text(t, f->root, err) != DROVER_OK)
        return error_wrap(err, "%s", f->path);
    if (!t->is_wordpiece && scan_merges(t, &f->merges, &f->scratch, err) != DROVER_OK)
        return error_wrap(err, "%s:%zu", f->path, json_scan_line(&f->merges));
    return DROVER_OK;
}

drover_status tokenizer_load_json(drover_tokenizer *t, const char *path, drover_error *err) {
    tokenizer_file f = {.path = path};
    drover_status status = load_file(t, &f, err);
    buffer_free(&f.text);
    buffer_free(&f.scratch);
    json_decref(f.root);
    return status;
}
