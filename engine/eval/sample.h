/* Draws a token from logits, with temperature, then top-k, then top-p, as transformers applies them. */
#ifndef DROVER_ENGINE_EVAL_SAMPLE_H
#define DROVER_ENGINE_EVAL_SAMPLE_H

#include <drover/eval.h>

typedef struct {
    double weight;
    int32_t token;
} sample_candidate;

/* The logits are finite, `largest` is the largest of them and `uniform` is in [0, 1). `scratch` has room
 * for `count` candidates. */
int32_t sample_token(drover_context *ctx, const float *logits, size_t count, float largest,
                     const drover_generate_options *options, double uniform, sample_candidate *scratch);

#endif
