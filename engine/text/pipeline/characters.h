/* The steps of a normalizer that work on characters: Unicode's forms, case, accents and BERT's cleaning. */
#ifndef DROVER_ENGINE_TEXT_PIPELINE_CHARACTERS_H
#define DROVER_ENGINE_TEXT_PIPELINE_CHARACTERS_H

#include "engine/text/piece.h"

typedef enum {
    STEP_CLEAN,
    STEP_SPACE_CHINESE,
    STEP_DECOMPOSE,
    STEP_DECOMPOSE_COMPATIBLY,
    STEP_COMPOSE,
    STEP_DROP_NONSPACING,
    STEP_DROP_MARKS,
    STEP_LOWERCASE,
    /* The normalizer runs the rest itself, on text. */
    STEP_STRIP_LEFT,
    STEP_STRIP_RIGHT,
    STEP_PREPEND,
    STEP_REPLACE,
    STEP_PRECOMPILED,
} step_kind;

/* Most text is ASCII, which Unicode's four forms leave alone. */
bool characters_unchanged(const step_kind *steps, size_t count, text_piece in);
/* Writes to `out`, which is empty. */
void characters_run(const step_kind *steps, size_t count, text_piece in, buffer scratch[2],
                    piece_buffer *out);

#endif
