/* SentencePiece's precompiled normalisation: a double-array trie from text to what replaces it. Start from
 * {0}. It owns its data, and never changes once loaded.
 */
#ifndef DROVER_ENGINE_TEXT_PIPELINE_CHARSMAP_H
#define DROVER_ENGINE_TEXT_PIPELINE_CHARSMAP_H

#include "engine/text/piece.h"

enum { CHARSMAP_MAX_BASE64_BYTES = 16 << 20 };

typedef struct {
    buffer
        data; /* The trie's size in bytes, its 32-bit units, and then the replacements, each ending in NUL. */
    size_t unit_count;
    bool keeps[128]; /* The ASCII characters that it leaves alone. */
} charsmap;

drover_status charsmap_load(charsmap *map, const char *base64, size_t length, drover_error *err);
/* Stops replacing once `out` is longer than `most_bytes`. */
void charsmap_apply(const charsmap *map, text_piece in, size_t most_bytes, piece_buffer *out);

#endif
