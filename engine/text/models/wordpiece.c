#include "engine/text/models/wordpiece.h"

#include <string.h>

#include "common/text.h"
#include "engine/text/unicode.h"

/* Finds the longest token at `*at` and moves past it. */
static int32_t take_longest(wordpiece *w, const char *word, size_t length, size_t *at) {
    size_t rest = length - *at < w->vocabulary->longest ? length - *at : w->vocabulary->longest;
    const char *spelling = word;
    size_t skip = 0;
    if (*at > 0) {
        w->scratch.size = 0;
        buffer_append_text(&w->scratch, w->prefix);
        skip = w->scratch.size;
        buffer_append(&w->scratch, word + *at, rest);
        spelling = w->scratch.data;
    }
    /* Tokens are whole characters, so a length that cuts one finds nothing. */
    for (; rest > 0 && !w->scratch.failed; rest--) {
        int32_t id = vocabulary_find(w->vocabulary, spelling, skip + rest);
        if (id >= 0) {
            *at += rest;
            return id;
        }
    }
    return -1;
}

void wordpiece_encode(wordpiece *w, const char *word, size_t length, buffer *ids) {
    size_t start = ids->size;
    int32_t id = length > w->max_characters && unicode_count(word, length) > w->max_characters ? -1 : 0;
    for (size_t at = 0; id >= 0 && at < length;) {
        id = take_longest(w, word, length, &at);
        buffer_append(ids, &id, sizeof id);
    }
    if (id < 0) {
        ids->size = start;
        buffer_append(ids, &w->unknown_id, sizeof w->unknown_id);
    }
    if (w->scratch.failed) {
        ids->failed = true;
        buffer_free(&w->scratch);
    }
}

void wordpiece_append_text(const wordpiece *w, buffer *out, const char *token, bool first, bool tidy) {
    static const char *const CLINGING[] = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
    bool continues = !first && text_starts_with(token, w->prefix), spaced = !first && !continues;
    for (size_t i = 0; tidy && spaced && i < ARRAY_COUNT(CLINGING); i++)
        spaced = !text_starts_with(token, CLINGING[i]);
    buffer_printf(out, "%s%s", spaced ? " " : "", continues ? token + strlen(w->prefix) : token);
}
