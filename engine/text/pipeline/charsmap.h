/* SentencePiece's precompiled normalisation: a double-array trie from text to what replaces it. Start from
 * {0}. It owns its data, and never changes once loaded.
 */
#ifndef DROVER_ENGINE_TEXT_PIPELINE_CHARSMAP_H
#define DROVER_ENGINE_TEXT_PIPELINE_CHARSMAP_H

#include "engine/text/piece.h"

typedef struct {
    buffer
        data; /* The trie's size in bytes, its 32-bit units, and then the replacements, each ending in NUL. */
    size_t unit_count;
    bool keeps[128]; /* The ASCII characters that it leaves alone. */
} charsmap;

drover_status charsmap_load(charsmap *map, const char *base64, size_t length, drover_error *err);
void charsmap_apply(const charsmap *map, text_piece in, piece_buffer *out);

#endif
