#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "engine/text/tokenizer.h"
#include "engine/text/unicode.h"

static size_t id_count(const drover_tokenizer *t) {
    return BUFFER_COUNT(&t->ids, int32_t);
}

static char any_graded(text_piece piece) {
    return (char)(memchr(piece.graded, 1, piece.length) != NULL);
}

/* A token is graded if any of its bytes is. */
static void grade_word(drover_tokenizer *t, text_piece word) {
    const token_model *m = &t->model;
    for (size_t i = t->graded.size, at = 0; i < id_count(t); i++) {
        size_t end = m->kind->span ? at + m->kind->span(m, BUFFER_ITEMS(&t->ids, int32_t)[i]) : word.length;
        end = end < word.length ? end : word.length;
        buffer_append_byte(&t->graded, any_graded(piece_slice(word, at, end)));
        at = m->kind->span ? end : 0;
    }
}

static drover_status encode_words(void *tokenizer, const text_piece *words, size_t count, drover_error *err) {
    drover_tokenizer *t = tokenizer;
    size_t together = words->graded ? 1 : count;
    for (const text_piece *word = words; word < words + count; word += together) {
        token_model_encode(&t->model, word, together, &t->ids);
        if (word->graded)
            grade_word(t, *word);
    }
    return t->ids.failed || t->graded.failed ? error_memory(err) : DROVER_OK;
}

/* SentencePiece's BPE is given a whole text as one word. Cut where no merge crosses, its words can be cached.
 */
static drover_status encode_uncut(void *tokenizer, const text_piece *texts, size_t count, drover_error *err) {
    const token_model *m = &((const drover_tokenizer *)tokenizer)->model;
    for (const text_piece *text = texts; text < texts + count; text++) {
        for (size_t at = 0, end; at < text->length;) {
            text_piece words[PIECE_BATCH];
            size_t found = 0;
            for (; found < PIECE_BATCH && at < text->length; at = end) {
                end = at + bpe_first_word(m, text->text + at, text->length - at);
                words[found++] = piece_slice(*text, at, end);
            }
            TRY(encode_words(tokenizer, words, found, err));
        }
    }
    return DROVER_OK;
}

/* Takes out the added tokens that are looked for before, or after, normalising, and passes on what is
 * between. `first` is whether the piece starts where the caller's text does. */
static drover_status encode_piece(drover_tokenizer *t, text_piece piece, bool normalized, bool first,
                                  drover_error *err) {
    pretokenizer_sink *sink =
        t->model.kind == &BPE_MODEL && !t->model.byte_level ? encode_uncut : encode_words;
    for (size_t at = 0, start, end; at < piece.length; at = end) {
        const added_token *token = added_tokens_find(&t->added.sets[normalized], piece, at, &start, &end);
        text_piece between = piece_slice(piece, at, start);
        if (normalized) {
            TRY(pretokenizer_run(&t->pretokenizer, between, first && at == 0, sink, t, err));
        } else {
            TRY(normalizer_run(&t->normalizer, between, &between, err));
            TRY(encode_piece(t, between, true, at == 0 && !t->normalizer.lost_start, err));
        }
        if (token)
            buffer_append(&t->ids, &token->id, sizeof token->id);
        if (token && piece.graded)
            buffer_append_byte(&t->graded, any_graded(piece_slice(piece, start, end)));
    }
    return t->ids.failed || t->graded.failed ? error_memory(err) : DROVER_OK;
}

static drover_status append_text(drover_tokenizer *t, text_piece text, drover_error *err) {
    size_t valid = text_utf8_prefix(text.text, text.length);
    if (valid < text.length)
        return error_input(err, "the text is not valid UTF-8 at byte %zu", valid);
    return encode_piece(t, text, false, true, err);
}

static void start_encoding(drover_tokenizer *t, drover_tokens *out) {
    if (t->ids.failed || t->graded.failed) {
        buffer_free(&t->ids);
        buffer_free(&t->graded);
    }
    t->ids.size = t->graded.size = 0;
    out->count = out->truncated = 0;
}

void drover_tokens_free(drover_tokens *tokens) {
    free(tokens->ids);
    *tokens = (drover_tokens){0};
}

/* The three arrays share one allocation. */
static drover_status reserve_tokens(drover_tokens *out, size_t count, drover_error *err) {
    if (out->ids && count <= out->capacity)
        return DROVER_OK;
    size_t capacity = count + count / 2 + 64;
    int32_t *ids = malloc(capacity * (sizeof *ids + 2));
    if (!ids)
        return error_memory(err);
    free(out->ids);
    out->ids = ids;
    out->type_ids = (uint8_t *)(ids + capacity);
    out->graded = out->type_ids + capacity;
    out->capacity = capacity;
    return DROVER_OK;
}

/* Where a text's tokens lie in the tokenizer's list. */
typedef struct {
    size_t start, count;
} token_range;

static size_t laid_out_count(const token_layout *layout, token_range first, token_range second) {
    size_t count = 0;
    for (size_t i = 0; i < layout->count; i++) {
        int32_t id = layout->items[i].id;
        count += id == LAYOUT_FIRST_TEXT ? first.count : id == LAYOUT_SECOND_TEXT ? second.count : 1;
    }
    return count;
}

static drover_status lay_out(const drover_tokenizer *t, const token_layout *layout, bool add_special_tokens,
                             token_range first, token_range second, drover_tokens *out, drover_error *err) {
    TRY(reserve_tokens(out, laid_out_count(layout, first, second), err));
    for (size_t i = 0; i < layout->count; i++) {
        int32_t id = layout->items[i].id;
        token_range text = id == LAYOUT_FIRST_TEXT ? first : second;
        size_t count = id < 0 ? text.count : add_special_tokens;
        if (count == 0)
            continue;
        memcpy(out->ids + out->count, id < 0 ? BUFFER_ITEMS(&t->ids, int32_t) + text.start : &id,
               count * sizeof id);
        memset(out->type_ids + out->count, layout->items[i].type_id, count);
        if (id < 0 && t->graded.size > 0)
            memcpy(out->graded + out->count, t->graded.data + text.start, count);
        else
            memset(out->graded + out->count, 0, count);
        out->count += count;
    }
    return DROVER_OK;
}

static drover_status encode_single(drover_tokenizer *t, text_piece text, bool add_special_tokens,
                                   drover_tokens *out, drover_error *err) {
    start_encoding(t, out);
    TRY(append_text(t, text, err));
    return lay_out(t, &t->postprocessor.single, add_special_tokens, (token_range){0, id_count(t)},
                   (token_range){0}, out, err);
}

drover_status drover_tokenizer_encode(drover_tokenizer *tokenizer, const char *text, size_t length,
                                      bool add_special_tokens, drover_tokens *out, drover_error *err) {
    return encode_single(tokenizer, (text_piece){text, NULL, length}, add_special_tokens, out, err);
}

drover_status tokenizer_encode_graded(drover_tokenizer *t, text_piece text, drover_tokens *out,
                                      drover_error *err) {
    return encode_single(t, text, false, out, err);
}

static drover_status encode_two(drover_tokenizer *t, const char *first, size_t first_length,
                                const char *second, size_t second_length, token_range texts[2],
                                drover_tokens *out, drover_error *err) {
    start_encoding(t, out);
    TRY(append_text(t, (text_piece){first, NULL, first_length}, err));
    texts[0] = (token_range){0, id_count(t)};
    if (second)
        TRY(append_text(t, (text_piece){second, NULL, second_length}, err));
    texts[1] = (token_range){texts[0].count, id_count(t) - texts[0].count};
    return DROVER_OK;
}

drover_status drover_tokenizer_encode_pair(drover_tokenizer *tokenizer, const char *first,
                                           size_t first_length, const char *second, size_t second_length,
                                           size_t max_tokens, drover_tokens *out, drover_error *err) {
    token_range texts[2];
    TRY(encode_two(tokenizer, first, first_length, second, second_length, texts, out, err));
    token_range a = texts[0], b = texts[1];
    const token_layout *layout = &tokenizer->postprocessor.pair;
    for (; max_tokens > 0 && laid_out_count(layout, a, b) > max_tokens; out->truncated++) {
        if (a.count == 0 && b.count == 0)
            return error_input(err, "a limit of %zu tokens has no room for a pair's special tokens",
                               max_tokens);
        (a.count > 0 ? &a : &b)->count--;
    }
    return lay_out(tokenizer, layout, true, a, b, out, err);
}

drover_status drover_tokenizer_encode_truncated(drover_tokenizer *tokenizer, const char *first,
                                                size_t first_length, const char *second, size_t second_length,
                                                size_t max_tokens, drover_tokens *out, drover_error *err) {
    token_range texts[2];
    TRY(encode_two(tokenizer, first, first_length, second, second_length, texts, out, err));
    const token_layout *layout = second ? &tokenizer->postprocessor.pair : &tokenizer->postprocessor.single;
    size_t special = laid_out_count(layout, (token_range){0}, (token_range){0});
    if (max_tokens > 0 && max_tokens < special)
        return error_input(err, "a limit of %zu tokens has no room for the special tokens", max_tokens);
    /* The shorter text, or the first of equals, keeps up to half of the room, and the other has the rest. */
    size_t room = max_tokens ? max_tokens - special : SIZE_MAX, shorter = texts[1].count < texts[0].count;
    for (size_t i = 0; i < 2; i++) {
        token_range *text = &texts[shorter ^ i];
        size_t most = i == 0 ? room / 2 : room, cut = text->count > most ? text->count - most : 0;
        text->start += tokenizer->truncates_left ? cut : 0;
        text->count -= cut;
        out->truncated += cut;
        room -= text->count;
    }
    return lay_out(tokenizer, layout, true, texts[0], texts[1], out, err);
}
