/* WordPiece: the longest token that fits, again and again. */
#include "common/text.h"
#include "engine/text/models/model.h"
#include "engine/text/spec.h"
#include "engine/text/unicode.h"

enum { MAX_WORD_CHARACTERS = 10000 };

/* Finds the longest token at `*at` and moves past it. */
static int32_t take_longest(token_model *m, const char *word, size_t length, size_t *at, buffer *ids) {
    size_t rest = length - *at < m->vocabulary.longest ? length - *at : m->vocabulary.longest;
    size_t skip = *at > 0 ? m->wordpiece.prefix.size : 0;
    const char *spelling = word + *at;
    if (skip > 0) {
        char *joined = token_model_scratch(m, skip + rest, ids);
        if (!joined)
            return -1;
        memcpy(mempcpy(joined, m->wordpiece.prefix.data, skip), spelling, rest);
        spelling = joined;
    }
    /* Tokens are whole characters, so a length that cuts one finds nothing. */
    for (; rest > 0; rest--) {
        int32_t id = vocabulary_find(&m->vocabulary, spelling, skip + rest);
        if (id >= 0) {
            *at += rest;
            return id;
        }
    }
    return -1;
}

static void encode(token_model *m, const char *word, size_t length, buffer *ids) {
    size_t start = ids->size, most = m->wordpiece.max_characters;
    int32_t id = length > most && unicode_count(word, length) > most ? -1 : 0;
    for (size_t at = 0; id >= 0 && at < length;) {
        id = take_longest(m, word, length, &at, ids);
        buffer_append(ids, &id, sizeof id);
    }
    if (id < 0) {
        ids->size = start;
        buffer_append(ids, &m->unknown_id, sizeof m->unknown_id);
    }
}

static void decode(const token_model *m, const char *token, size_t length, bool first, buffer *out) {
    static const char *const CLINGING[] = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
    bool continues = !first && text_starts_with(token, buffer_text(&m->wordpiece.prefix)),
         spaced = !first && !continues;
    for (size_t i = 0; m->wordpiece.tidy && spaced && i < ARRAY_COUNT(CLINGING); i++)
        spaced = !text_starts_with(token, CLINGING[i]);
    size_t skip = continues ? m->wordpiece.prefix.size : 0;
    buffer_append(out, " ", spaced);
    buffer_append(out, token + skip, length - skip);
}

static drover_status configure(token_model *m, const json_t *spec, drover_error *err) {
    const char *unknown = json_get_text(spec, "unk_token", "[UNK]");
    buffer_append_text(&m->wordpiece.prefix, json_get_text(spec, "continuing_subword_prefix", "##"));
    m->wordpiece.max_characters = (size_t)json_get_integer(spec, "max_input_chars_per_word", 100);
    m->unknown_id = vocabulary_find(&m->vocabulary, unknown, strlen(unknown));
    if (m->byte_level)
        return error_input(err, "WordPiece with the ByteLevel pre-tokenizer is not supported");
    if (m->unknown_id < 0)
        return error_input(err, "the vocabulary lacks its unknown token, %s", unknown);
    if (m->wordpiece.max_characters > MAX_WORD_CHARACTERS)
        return error_input(err, "max_input_chars_per_word is not from 0 to %d", MAX_WORD_CHARACTERS);
    return buffer_status(&m->wordpiece.prefix, err);
}

const token_model_kind WORDPIECE_MODEL = {
    "WordPiece", "max_input_chars_per_word", false, configure, encode, NULL, decode};
