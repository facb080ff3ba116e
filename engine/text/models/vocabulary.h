/* A map between tokens and ids. Start from {0}. It owns copies of its tokens, which may move until the last
 * one is added. Where a token or an id is added twice, the later entry wins.
 */
#ifndef DROVER_ENGINE_TEXT_MODELS_VOCABULARY_H
#define DROVER_ENGINE_TEXT_MODELS_VOCABULARY_H

#include <stddef.h>
#include <stdint.h>

#include <drover/error.h>

#include "common/table.h"

enum { VOCABULARY_MAX_IDS = 1 << 22 };

typedef struct {
    buffer records; /* Each token, with its id. */
    table index;    /* Of the records' offsets. */
    buffer by_id;   /* Of uint32_t: a record's offset plus 1, or 0. */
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
    return BUFFER_COUNT(&v->by_id, uint32_t);
}

#endif
