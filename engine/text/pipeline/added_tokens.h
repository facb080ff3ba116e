/* Tokens that are recognised in text before the model sees it, such as <|im_end|>. Start from {0}. It owns
 * copies of their spellings. After adding any, call added_tokens_finish before looking for them.
 */
#ifndef DROVER_ENGINE_TEXT_PIPELINE_ADDED_TOKENS_H
#define DROVER_ENGINE_TEXT_PIPELINE_ADDED_TOKENS_H

#include "common/arena.h"
#include "engine/text/models/vocabulary.h"
#include "engine/text/pipeline/normalizer.h"

enum { ADDED_TOKEN_MAX_BYTES = 4096 };

typedef struct {
    const char *text; /* Once finished, in the form that is looked for. */
    size_t length;
    int32_t id;
    bool special;
    bool normalized;     /* Looked for after the normalizer has run, and not before. */
    bool lstrip, rstrip; /* Takes the whitespace on that side with it. */
    bool single_word;    /* Not recognised next to a letter or a digit. */
} added_token;

typedef struct {
    buffer tokens; /* Of added_token, in order of text. */
    bool first_bytes[256];
} added_token_set;

typedef struct {
    arena memory;
    vocabulary vocabulary;
    buffer by_id;            /* Of added_token, in order of id once finished. */
    added_token_set sets[2]; /* Indexed by `normalized`. */
} added_tokens;

/* An empty token, or one whose text is here already, is ignored. */
drover_status added_tokens_add(added_tokens *a, added_token token, drover_error *err);
void added_tokens_make_special(added_tokens *a, const char *text);
drover_status added_tokens_finish(added_tokens *a, normalizer *n, drover_error *err);
void added_tokens_free(added_tokens *a);

/* NULL if `id` is not an added token's. */
const added_token *added_tokens_get(const added_tokens *a, int32_t id);

/* The longest token of the set that `text` starts with, or NULL. */
const added_token *added_tokens_match(const added_token_set *set, const char *text, size_t length);
/* The first token in `piece` at or after `from`, or NULL. [*start, *end) includes the whitespace it takes. */
const added_token *added_tokens_find(const added_token_set *set, text_piece piece, size_t from, size_t *start,
                                     size_t *end);

#endif
