/* Several sets as one: so many rows of each, under labels that all share. */
#ifndef DROVER_CLIENT_EXAMPLES_MIX_BLEND_H
#define DROVER_CLIENT_EXAMPLES_MIX_BLEND_H

#include "client/examples/builder.h"

typedef struct {
    const config_dataset *dataset;
    const char *stage; /* NULL unless it is replayed. */
    examples set;
    size_t rows; /* To take. More than it has repeats them, and each as often as any other, or once more. */
    uint32_t *classes; /* Set by blend_labels: the blend's class for each of its own. */
} ingredient;

typedef struct {
    const config_dataset *dataset;
    const examples_options *options;
    ingredient *items;
    size_t count;
    const ingredient *largest; /* Of the stage's own parts; else the first. */
    bool in_turn;              /* One after another. Otherwise each is spread evenly over the whole. */
    examples *out;
    arena memory;
    drover_error *err;
} blend;

/* Fills `out`, whose memory exists, but for its warnings. */
drover_status blend_rows(blend *b);
/* Sets the classes of `out`, and each ingredient's `classes`. */
drover_status blend_labels(blend *b);

/* Adds to the warnings of `out`. */
void blend_warn(blend *b, const char *format, ...) PRINTF_LIKE(2, 3);

#endif
