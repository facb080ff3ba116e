/* A map between tokens and ids. Start from {0}. It owns copies of its tokens, which may move until the last
 * one is added. Where a token or an id is added twice, the later entry wins.
 */
#ifndef DROVER_ENGINE_TEXT_MODELS_VOCABULARY_H
#define DROVER_ENGINE_TEXT_MODELS_VOCABULARY_H

#include <stddef.h>
#include <stdint.h>

#include <drover/error.h>

#include "common/buffer.h"

enum { VOCABULARY_MAX_IDS = 1 << 22 };

typedef struct {
    uint32_t offset; /* In `spellings`; 0 marks an empty slot. */
    uint32_t length;
    uint32_t hash;
    int32_t id;
} vocabulary_entry;

typedef struct {
    uint32_t offset, length;
} vocabulary_spelling;

typedef struct {
    buffer spellings;        /* Each token, between NULs. */
    vocabulary_entry *slots; /* Open addressing; a power of two of them, at most half in use. */
    size_t slot_count;
    size_t count;
    buffer by_id;   /* Of vocabulary_spelling. */
    size_t longest; /* In bytes. */
} vocabulary;

drover_status vocabulary_add(vocabulary *v, const char *token, size_t length, int64_t id, drover_error *err);
void vocabulary_free(vocabulary *v);

/* -1 if absent. */
int32_t vocabulary_find(const vocabulary *v, const char *token, size_t length);
/* Ends in NUL; NULL if absent. */
const char *vocabulary_token(const vocabulary *v, int32_t id, size_t *length);

/* The highest id plus one. */
static inline size_t vocabulary_id_limit(const vocabulary *v) {
    return BUFFER_COUNT(&v->by_id, vocabulary_spelling);
}

uint32_t vocabulary_hash(const char *text, size_t length);

#endif
