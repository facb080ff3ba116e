/* Byte-level BPE. A vocabulary spells each byte as one printable character; words arrive as plain bytes.
 * Start from {0}. It borrows the vocabulary, owns its merges and its cache, and is used by one thread at a
 * time.
 */
#ifndef DROVER_ENGINE_TEXT_MODELS_BPE_H
#define DROVER_ENGINE_TEXT_MODELS_BPE_H

#include "engine/text/piece.h"
#include "engine/text/models/vocabulary.h"

typedef struct {
    const vocabulary *vocabulary;
    int32_t byte_ids[256]; /* -1 for a byte that the vocabulary lacks. */
    int32_t unknown_id;    /* Stands for such a byte; if -1, the byte is dropped. */
    bool fuse_unknown;
    bool ignore_merges; /* A word that the vocabulary has whole is one token. */
    uint64_t dropped_bytes;

    struct bpe_merge *merges; /* Open addressing by pair. */
    size_t merge_slots, merge_count;
    struct bpe_cached_word *cache;
    buffer spelling, symbols, candidates; /* Scratch. */
} bpe;

/* Call once the vocabulary is complete, and before adding merges. */
drover_status bpe_init(bpe *b, const vocabulary *v, drover_error *err);
/* Merges are added in order of rank. `joined` is the two tokens, of which the first has `left_length` bytes.
 */
drover_status bpe_add_merge(bpe *b, const char *joined, size_t left_length, size_t length, drover_error *err);
void bpe_free(bpe *b);

/* Appends the int32_t ids of up to PIECE_BATCH words, none empty. The caller checks `ids` for failure. */
void bpe_encode(bpe *b, const text_piece *words, size_t count, buffer *ids);
/* Appends the bytes that a token spells, or the token itself if it is not spelt in bytes. */
void bpe_append_bytes(buffer *out, const char *token, size_t length);

#endif
