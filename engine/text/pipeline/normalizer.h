/* Rewrites text before it is cut into words. Start from {0}. It owns its scratch space, in which its result
 * lies until the next call, and is used by one thread at a time.
 */
#ifndef DROVER_ENGINE_TEXT_PIPELINE_NORMALIZER_H
#define DROVER_ENGINE_TEXT_PIPELINE_NORMALIZER_H

#include <jansson.h>

#include "common/buffer.h"
#include "engine/text/piece.h"

enum { NORMALIZER_MAX_STEPS = 16 };

typedef struct {
    uint8_t steps[NORMALIZER_MAX_STEPS];
    size_t count;
    buffer characters[2], text, graded;
} normalizer;

/* Appends the steps of a "normalizer" value of tokenizer.json, which may be null or absent. */
drover_status normalizer_parse(normalizer *n, const json_t *spec, drover_error *err);
void normalizer_free(normalizer *n);

drover_status normalizer_run(normalizer *n, text_piece in, text_piece *out, drover_error *err);

#endif
