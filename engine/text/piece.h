/* A stretch of text on its way through a tokenizer. It borrows its memory. */
#ifndef DROVER_ENGINE_TEXT_PIECE_H
#define DROVER_ENGINE_TEXT_PIECE_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char *text;      /* Valid UTF-8. */
    const uint8_t *graded; /* NULL, or a flag for each byte: whether an assistant wrote it. */
    size_t length;
} text_piece;

enum { PIECE_BATCH = 32 }; /* The most words that are passed on together. */

static inline text_piece piece_slice(text_piece piece, size_t start, size_t end) {
    return (text_piece){piece.text + start, piece.graded ? piece.graded + start : NULL, end - start};
}

#endif
