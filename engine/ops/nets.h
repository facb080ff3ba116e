/* The ops of recurrent and convolutional nets, under the rules of engine/ops/ops.h.
 *
 * A result has the type of the op's first tensor. Parameters are fp32 values. Images are square, and lie as
 * [image * y * x, channel].
 */
#ifndef DROVER_ENGINE_OPS_NETS_H
#define DROVER_ENGINE_OPS_NETS_H

#include "engine/ops/ops.h"

/* ---- Recurrence ---- */

/* A weight [out, in] and its bias (or NULL), made ready for many small products of `rows` rows in all. It is
 * packed once, and its gradient is one large product after the last of theirs. NULL fails the step. */
typedef struct recurrent_weight recurrent_weight;
recurrent_weight *nets_recurrent_weight(drover_context *ctx, const parameter *weight, const parameter *bias,
                                        size_t rows);
/* [a, b] W' + bias + addend. `b` and `addend` may be NULL. */
tensor *nets_recurrent_product(drover_context *ctx, recurrent_weight *w, tensor *a, tensor *b,
                               tensor *addend);

/* From the gates [i, f, g, o] before their activations, and the last cell state, to the new state [h, c]. */
tensor *nets_lstm_cell(drover_context *ctx, tensor *gates, tensor *cell);

/* For each row of `queries`, the mean of its span of `keys`, weighted by the softmax of their dot products.
 * No two spans overlap. */
tensor *nets_attend(drover_context *ctx, tensor *queries, tensor *keys, const ops_span *spans);

tensor *nets_zeros(drover_context *ctx, drover_dtype dtype, size_t rows, size_t cols);
/* Dense tensors of one type and width, one below the other. */
tensor *nets_stack_rows(drover_context *ctx, tensor *const *parts, size_t count);

/* ---- Images ---- */

/* A square window that slides over images of `side` pixels, padded by half its size. */
typedef struct {
    size_t side, size, stride;
} nets_window;

static inline size_t nets_window_outputs(nets_window window) {
    return (window.side + window.size / 2 * 2 - window.size) / window.stride + 1;
}

/* `x` is dense, and `weight` is [size * size * x's channels, out]. */
tensor *nets_convolve(drover_context *ctx, tensor *x, const parameter *weight, nets_window window);

typedef struct {
    const parameter *gain, *bias; /* both or neither */
    const parameter *mean,
        *variance; /* running statistics: updated by a step that records, used by any other */
} batch_norm_layer;

/* The residual, which may be NULL, is added after the norm, and the ReLU comes last. */
tensor *nets_batch_norm(drover_context *ctx, tensor *x, const batch_norm_layer *layer, tensor *residual,
                        bool relu);

tensor *nets_max_pool(drover_context *ctx, tensor *x, nets_window window);
/* The mean of each run of `pixels` rows. */
tensor *nets_mean_pool(drover_context *ctx, tensor *x, size_t pixels);

#endif
