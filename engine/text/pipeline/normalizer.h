/* Rewrites text before it is cut into words. Start from {0}. It owns its scratch space, in which its result
 * lies until the next call, and is used by one thread at a time.
 */
#ifndef DROVER_ENGINE_TEXT_PIPELINE_NORMALIZER_H
#define DROVER_ENGINE_TEXT_PIPELINE_NORMALIZER_H

#include <jansson.h>

#include "engine/text/pipeline/characters.h"
#include "engine/text/pipeline/charsmap.h"
#include "engine/text/pipeline/patterns.h"

enum { NORMALIZER_MAX_STEPS = 16 };

typedef struct {
    pattern pattern; /* Of Replace. */
    buffer content;  /* Of Replace and Prepend. */
    charsmap map;    /* Of Precompiled. */
} normalizer_operands;

typedef struct {
    step_kind steps[NORMALIZER_MAX_STEPS];
    normalizer_operands operands[NORMALIZER_MAX_STEPS];
    size_t count;
    buffer characters[2];
    piece_buffer texts[2];
    bool lost_start; /* Whether the last run stripped or replaced the start of its text. */
} normalizer;

/* Appends the steps of a "normalizer" value of tokenizer.json, which may be null or absent. */
drover_status normalizer_parse(normalizer *n, const json_t *spec, drover_error *err);
void normalizer_free(normalizer *n);

drover_status normalizer_run(normalizer *n, text_piece in, text_piece *out, drover_error *err);

#endif
