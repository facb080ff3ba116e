#include "engine/text/piece.h"

#include <string.h>

void piece_append(piece_buffer *out, text_piece piece) {
    buffer_append(&out->text, piece.text, piece.length);
    if (piece.graded)
        buffer_append(&out->graded, piece.graded, piece.length);
}

void piece_append_for(piece_buffer *out, const char *text, size_t length, text_piece in, size_t at) {
    buffer_append(&out->text, text, length);
    uint8_t *flags = in.graded ? buffer_push(&out->graded, length) : NULL;
    if (flags)
        memset(flags, at < in.length && in.graded[at], length);
}

drover_status piece_take(piece_buffer *from, text_piece *out, drover_error *err) {
    if (from->text.failed || from->graded.failed) {
        piece_buffer_free(from);
        return error_memory(err);
    }
    *out = (text_piece){buffer_text(&from->text),
                        from->graded.size ? BUFFER_ITEMS(&from->graded, uint8_t) : NULL, from->text.size};
    from->text.size = from->graded.size = 0;
    return DROVER_OK;
}

void piece_buffer_free(piece_buffer *b) {
    buffer_free(&b->text);
    buffer_free(&b->graded);
}
