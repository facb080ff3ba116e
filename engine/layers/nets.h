/* The layers of recurrent and convolutional nets. They point at parameters, and own nothing. */
#ifndef DROVER_ENGINE_LAYERS_NETS_H
#define DROVER_ENGINE_LAYERS_NETS_H

#include "engine/ops/nets.h"

/* [4 * width, inputs], [4 * width, width] and [1, 4 * width], for the gates i, f, g and o. */
typedef struct {
    const parameter *input, *hidden, *bias;
} lstm_layer;

/* The state [h, c] after each row of `x`, from zeros. Step t is rows [starts[t], starts[t + 1]): one for each
 * sequence that lasts so long, the longest first. */
tensor *layer_lstm(drover_context *ctx, const lstm_layer *layer, tensor *x, const uint32_t *starts,
                   size_t steps);

/* A convolution and its batch norm. */
typedef struct {
    const parameter *weight;
    nets_window window;
    batch_norm_layer norm;
} convolution_layer;

static inline tensor *layer_convolution(drover_context *ctx, const convolution_layer *layer, tensor *x,
                                        tensor *residual, bool relu) {
    return nets_batch_norm(ctx, nets_convolve(ctx, x, layer->weight, layer->window), &layer->norm, residual,
                           relu);
}

#endif
