/* What turns a word into ids: one of a table of kinds, over a vocabulary. Start from {0}, fill the
 * vocabulary, set `kind`, and then call token_model_configure. It owns all its parts, and is used by one
 * thread at a time.
 */
#ifndef DROVER_ENGINE_TEXT_MODELS_MODEL_H
#define DROVER_ENGINE_TEXT_MODELS_MODEL_H

#include <jansson.h>

#include "engine/text/models/vocabulary.h"
#include "engine/text/piece.h"

typedef struct token_model token_model;

typedef struct {
    const char *type;     /* As tokenizer.json names it. */
    const char *telltale; /* A key that only its settings have, for older files that state no type. */
    bool cached;          /* Whether a word takes long enough to be worth remembering. */
    drover_status (*configure)(token_model *m, const json_t *spec, drover_error *err);
    /* Appends int32_t ids. The word is not empty. A failure fails `ids`. */
    void (*encode)(token_model *m, const char *word, size_t length, buffer *ids);
    /* How many bytes of a word the token stands for. NULL if a word's tokens are not told apart. */
    size_t (*span)(const token_model *m, int32_t id);
    /* Appends a token's text. It is not used where tokenizer.json's decoder is: see token_model_is_spelt. */
    void (*decode)(const token_model *m, const char *token, size_t length, bool first, buffer *out);
} token_model_kind;

extern const token_model_kind BPE_MODEL, UNIGRAM_MODEL, WORDPIECE_MODEL;

typedef struct {
    int32_t left, right, id;
    uint32_t rank; /* The lowest is merged first. */
} bpe_merge;

struct token_model {
    const token_model_kind *kind;
    vocabulary vocabulary;
    bool byte_level;    /* The vocabulary spells each byte as one printable character. */
    int32_t unknown_id; /* Stands for what the vocabulary lacks; if -1, that is dropped. */
    uint64_t dropped_bytes;
    int32_t byte_ids[256]; /* -1 for a byte that has no token. */
    struct cached_word *cache;
    buffer scratch;

    struct {
        buffer merges; /* Of bpe_merge, in order of rank. */
        table index;   /* Of those, by pair. */
        bool fuse_unknown;
        bool ignore_merges;    /* A word that the vocabulary has whole is one token. */
        bool joins_space[256]; /* Whether a token that ends in the byte merges with one that starts a word. */
    } bpe;
    struct {
        buffer scores; /* Of double, by id. */
        double unknown_score;
        uint8_t *reach;
    } unigram;
    struct {
        buffer prefix;         /* Marks a token that goes on from another: "##". */
        size_t max_characters; /* A longer word is unknown. */
        bool tidy;             /* Decoding drops the space before punctuation and contractions. */
    } wordpiece;
};

/* NULL if the "model" value of tokenizer.json is of no kind that we have. */
const token_model_kind *token_model_kind_of(const json_t *spec);
drover_status token_model_configure(token_model *m, const json_t *spec, bool byte_level, drover_error *err);
void token_model_free(token_model *m);

/* Appends the int32_t ids of up to PIECE_BATCH words, none empty. The caller checks `ids` for failure. */
void token_model_encode(token_model *m, const text_piece *words, size_t count, buffer *ids);

/* Whether its tokens are SentencePiece's: spelt as the text that they stand for, or as bytes such as <0x0A>.
 */
static inline bool token_model_is_spelt(const token_model *m) {
    return !m->byte_level && m->kind != &WORDPIECE_MODEL;
}

/* For such kinds. Without `fallback` no byte has a token. */
void token_model_find_bytes(token_model *m, bool fallback);
bool token_model_has_bytes(const token_model *m, const char *text, size_t length);
size_t token_model_spelt_bytes(const token_model *m, int32_t id);

/* For the kinds: scratch space that lasts until the next call. NULL fails `ids`. */
static inline void *token_model_scratch(token_model *m, size_t bytes, buffer *ids) {
    if (buffer_reserve(&m->scratch, bytes))
        return m->scratch.data;
    buffer_free(&m->scratch);
    ids->failed = true;
    return NULL;
}

/* Merges are added in order of rank, once the vocabulary is complete. `joined` is the two tokens, of which
 * the first has `left_length` bytes. */
drover_status bpe_add_merge(token_model *m, const char *joined, size_t left_length, size_t length,
                            drover_error *err);
drover_status bpe_add_ranked_merge(token_model *m, const char *joined, size_t left_length, size_t length,
                                   uint32_t rank, drover_error *err);
/* Where a text that no pre-tokenizer has cut may first be cut without changing its tokens, or its length. */
size_t bpe_first_word(const token_model *m, const char *text, size_t length);

/* The token takes the next id. */
drover_status unigram_add_token(token_model *m, const char *token, size_t length, double score,
                                drover_error *err);

#endif
