/* WordPiece: the longest token that fits, again and again. It borrows the vocabulary and the prefix, owns its
 * scratch space, and is used by one thread at a time.
 */
#ifndef DROVER_ENGINE_TEXT_MODELS_WORDPIECE_H
#define DROVER_ENGINE_TEXT_MODELS_WORDPIECE_H

#include "engine/text/models/vocabulary.h"

typedef struct {
    const vocabulary *vocabulary;
    const char *prefix;    /* Marks a token that goes on from another: "##". */
    size_t max_characters; /* A longer word is unknown. */
    int32_t unknown_id;
    buffer scratch;
} wordpiece;

/* Appends int32_t ids. The caller checks `ids` for failure. */
void wordpiece_encode(wordpiece *w, const char *word, size_t length, buffer *ids);
/* Appends a token's text. `tidy` drops the space before punctuation and contractions. */
void wordpiece_append_text(const wordpiece *w, buffer *out, const char *token, bool first, bool tidy);

#endif
