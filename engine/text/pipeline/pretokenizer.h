/* Cuts normalised text into words: a chain of steps, each of which splits the pieces of the one before.
 * Start from {0}. It owns its patterns and its scratch space, and is used by one thread at a time.
 */
#ifndef DROVER_ENGINE_TEXT_PIPELINE_PRETOKENIZER_H
#define DROVER_ENGINE_TEXT_PIPELINE_PRETOKENIZER_H

#include <jansson.h>

#include "common/buffer.h"
#include "engine/text/piece.h"
#include "engine/text/pipeline/patterns.h"

enum { PRETOKENIZER_MAX_STEPS = 16 };

/* What becomes of a match. */
typedef enum {
    SPLIT_ISOLATED,
    SPLIT_REMOVED,
    SPLIT_MERGED_WITH_PREVIOUS,
    SPLIT_MERGED_WITH_NEXT,
    SPLIT_CONTIGUOUS,
} split_behavior;

typedef struct {
    pattern pattern;
    split_behavior behavior;
    bool invert;
    /* Metaspace first writes each space as the literal of its pattern, and may put one before the piece. */
    enum { MARK_NOTHING, MARK_SPACES, MARK_FIRST_PIECE, MARK_EVERY_PIECE } marks;
    bool only_marks;
    piece_buffer marked;
} pretokenizer_step;

typedef struct {
    pretokenizer_step steps[PRETOKENIZER_MAX_STEPS];
    size_t count;
    bool byte_level; /* Words are read as bytes. This is always the last thing that the file asks for. */
    bool add_prefix_space; /* To each piece that reaches step `byte_level_step`. */
    size_t byte_level_step;
    piece_buffer spaced;
} pretokenizer;

typedef drover_status pretokenizer_sink(void *context, const text_piece *words, size_t count,
                                        drover_error *err);

/* Appends the steps of a "pre_tokenizer" value of tokenizer.json, which may be null or absent. */
drover_status pretokenizer_parse(pretokenizer *p, const json_t *spec, drover_error *err);
void pretokenizer_free(pretokenizer *p);

/* Calls `sink` on batches of words, in order. No word is empty. `first` is whether the text starts where
 * the caller's does. */
drover_status pretokenizer_run(pretokenizer *p, text_piece text, bool first, pretokenizer_sink *sink,
                               void *context, drover_error *err);

#endif
