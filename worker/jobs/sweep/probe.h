/* Measures how far a configuration's outputs are from those of fp32.
 *
 * The fp32 process records its outputs in a file; each other process then makes the same calls, in the same
 * order, and is compared with that file. A probe keeps its first error until sweep_probe_finish, so that it
 * can be fed from callbacks. */
#ifndef DROVER_WORKER_JOBS_SWEEP_PROBE_H
#define DROVER_WORKER_JOBS_SWEEP_PROBE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <jansson.h>

#include <drover/error.h>

typedef struct sweep_probe sweep_probe;

typedef enum {
    SWEEP_PREDICTS_TOKENS, /* Gives a perplexity. */
    SWEEP_PREDICTS_CLASSES /* Gives an accuracy. */
} sweep_predicts;

drover_status sweep_probe_open(const char *path, bool record, sweep_probe **out, drover_error *err);

/* Announces about `count` predictions of `width` logits each. Call it once, before the first. Where the
 * logits would make the file too large, KL divergence is taken over an even sample. */
void sweep_probe_expect(sweep_probe *probe, sweep_predicts what, uint64_t count, size_t width);

/* `target` is the index of the right logit, or -1 if that is unknown. */
void sweep_probe_logits(sweep_probe *probe, const float *logits, int32_t target);

/* The output of the next layer, for one input. */
void sweep_probe_layer(sweep_probe *probe, const float *values, size_t count);

/* The gradient of the first update, which every setting takes from the same weights. */
void sweep_probe_gradient(sweep_probe *probe, const float *values, size_t count);

/* Frees the probe, also on failure. `*quality` is the caller's. */
drover_status sweep_probe_finish(sweep_probe *probe, json_t **quality, drover_error *err);

#endif
