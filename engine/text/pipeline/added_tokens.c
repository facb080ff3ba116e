#include "engine/text/pipeline/added_tokens.h"

#include <stdlib.h>
#include <string.h>

#include "engine/text/unicode.h"

drover_status added_tokens_add(added_tokens *a, added_token token, drover_error *err) {
    if (token.length > ADDED_TOKEN_MAX_BYTES)
        return error_input(err, "an added token is longer than %d bytes", ADDED_TOKEN_MAX_BYTES);
    if (token.length == 0 || vocabulary_find(&a->vocabulary, token.text, token.length) >= 0)
        return DROVER_OK;
    TRY(vocabulary_add(&a->vocabulary, token.text, token.length, token.id, err));
    token.text = arena_copy(&a->memory, token.text, token.length);
    TRY(arena_status(&a->memory, err));
    buffer_append(&a->by_id, &token, sizeof token);
    return buffer_status(&a->by_id, err);
}

void added_tokens_make_special(added_tokens *a, const char *text) {
    int32_t id = vocabulary_find(&a->vocabulary, text, strlen(text));
    added_token *tokens = BUFFER_ITEMS(&a->by_id, added_token);
    for (size_t i = BUFFER_COUNT(&a->by_id, added_token); id >= 0 && i-- > 0;) {
        if (tokens[i].id == id) {
            tokens[i].special = true;
            return;
        }
    }
}

static int compare_ids(const void *a, const void *b) {
    return ((const added_token *)a)->id - ((const added_token *)b)->id;
}

static int compare_texts(const void *left, const void *right) {
    const added_token *a = left, *b = right;
    int order = memcmp(a->text, b->text, a->length < b->length ? a->length : b->length);
    return order ? order : a->length != b->length ? (a->length < b->length ? -1 : 1) : compare_ids(a, b);
}

static void sort_tokens(buffer *tokens, int (*compare)(const void *, const void *)) {
    if (tokens->size > 0)
        qsort(tokens->data, BUFFER_COUNT(tokens, added_token), sizeof(added_token), compare);
}

drover_status added_tokens_finish(added_tokens *a, normalizer *n, drover_error *err) {
    sort_tokens(&a->by_id, compare_ids);
    a->sets[0].tokens.size = a->sets[1].tokens.size = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&a->by_id, added_token); i++) {
        added_token *token = &BUFFER_ITEMS(&a->by_id, added_token)[i];
        if (token->normalized) {
            text_piece form = {0};
            form.text = vocabulary_token(&a->vocabulary, token->id, &form.length);
            TRY(normalizer_run(n, form, &form, err));
            token->text = arena_copy(&a->memory, form.text, form.length);
            token->length = form.length;
            TRY(arena_status(&a->memory, err));
        }
        if (token->length == 0)
            continue;
        added_token_set *set = &a->sets[token->normalized];
        set->first_bytes[(uint8_t)token->text[0]] = true;
        buffer_append(&set->tokens, token, sizeof *token);
        TRY(buffer_status(&set->tokens, err));
    }
    sort_tokens(&a->sets[0].tokens, compare_texts);
    sort_tokens(&a->sets[1].tokens, compare_texts);
    return DROVER_OK;
}

void added_tokens_free(added_tokens *a) {
    arena_free(&a->memory);
    vocabulary_free(&a->vocabulary);
    buffer_free(&a->by_id);
    buffer_free(&a->sets[0].tokens);
    buffer_free(&a->sets[1].tokens);
}

const added_token *added_tokens_get(const added_tokens *a, int32_t id) {
    if (a->by_id.size == 0 || id < 0)
        return NULL;
    return bsearch(&(added_token){.id = id}, a->by_id.data, BUFFER_COUNT(&a->by_id, added_token),
                   sizeof(added_token), compare_ids);
}

/* The first of [low, high), which agree before `depth`, whose byte there is at least `byte`. */
static size_t first_at_least(const added_token *tokens, size_t low, size_t high, size_t depth, int byte) {
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (tokens[middle].length > depth && (uint8_t)tokens[middle].text[depth] >= byte)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

const added_token *added_tokens_match(const added_token_set *set, const char *text, size_t length) {
    const added_token *tokens = BUFFER_ITEMS(&set->tokens, added_token), *longest = NULL;
    size_t low = 0, high = BUFFER_COUNT(&set->tokens, added_token);
    for (size_t depth = 0; depth < length && low < high; depth++) {
        low = first_at_least(tokens, low, high, depth, (uint8_t)text[depth]);
        high = first_at_least(tokens, low, high, depth, (uint8_t)text[depth] + 1);
        if (low < high && tokens[low].length == depth + 1)
            longest = &tokens[low];
    }
    return longest;
}

static bool touches_word(text_piece piece, size_t start, size_t end) {
    return (start > 0 && unicode_class_at(piece.text + unicode_previous(piece.text, start)) & UNICODE_WORD) ||
           (end < piece.length && unicode_class_at(piece.text + end) & UNICODE_WORD);
}

/* The first place from `at` on where a token could start, or the piece's length. */
static size_t next_candidate(const added_token_set *set, text_piece piece, size_t at) {
    const added_token *tokens = BUFFER_ITEMS(&set->tokens, added_token);
    size_t count = BUFFER_COUNT(&set->tokens, added_token);
    if (count == 0 || at >= piece.length)
        return piece.length;
    /* The tokens are sorted, and usually all start with one bracket. */
    if (tokens[0].text[0] == tokens[count - 1].text[0]) {
        const char *found = memchr(piece.text + at, tokens[0].text[0], piece.length - at);
        return found ? (size_t)(found - piece.text) : piece.length;
    }
    while (at < piece.length && !set->first_bytes[(uint8_t)piece.text[at]])
        at++;
    return at;
}

const added_token *added_tokens_find(const added_token_set *set, text_piece piece, size_t from, size_t *start,
                                     size_t *end) {
    for (size_t at = from; (at = next_candidate(set, piece, at)) < piece.length; at++) {
        const added_token *token = added_tokens_match(set, piece.text + at, piece.length - at);
        if (!token)
            continue;
        size_t stop = at + token->length;
        if (token->single_word && touches_word(piece, at, stop)) {
            at = stop - 1;
            continue;
        }
        *start = token->lstrip ? unicode_skip_space_back(piece.text, at, from) : at;
        *end = token->rstrip ? unicode_skip_space(piece.text, stop, piece.length) : stop;
        return token;
    }
    *start = *end = piece.length;
    return NULL;
}
