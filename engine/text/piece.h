/* A stretch of text on its way through a tokenizer. It borrows its memory. */
#ifndef DROVER_ENGINE_TEXT_PIECE_H
#define DROVER_ENGINE_TEXT_PIECE_H

#include <stdint.h>

#include "common/buffer.h"

typedef struct {
    const char *text;      /* Valid UTF-8. */
    const uint8_t *graded; /* NULL, or a flag for each byte: whether an assistant wrote it. */
    size_t length;
} text_piece;

enum { PIECE_BATCH = 32 }; /* The most words that are passed on together. */

static inline text_piece piece_slice(text_piece piece, size_t start, size_t end) {
    return (text_piece){piece.text + start, piece.graded ? piece.graded + start : NULL, end - start};
}

/* Where a piece is rewritten. Start from {0}. */
typedef struct {
    buffer text, graded;
} piece_buffer;

void piece_append(piece_buffer *out, text_piece piece);
/* Appends text that is graded if the byte of `in` at `at` is. */
void piece_append_for(piece_buffer *out, const char *text, size_t length, text_piece in, size_t at);
/* Gives what was appended, which lasts until the next addition starts the buffer anew. */
drover_status piece_take(piece_buffer *from, text_piece *out, drover_error *err);
void piece_buffer_free(piece_buffer *b);

#endif
