/* The ops of recurrent and convolutional nets, under the rules of engine/ops/ops.h.
 *
 * A result has the type of the op's first tensor. Weights are fp32; `rounding` is the type that both inputs
 * of each product, forward and backward, are rounded to. Images are square, and lie as [image * y * x,
 * channel].
 */
#ifndef DROVER_ENGINE_OPS_NETS_H
#define DROVER_ENGINE_OPS_NETS_H

#include "engine/ops/ops.h"

/* ---- Recurrence ---- */

/* A weight [out, in] and its bias (or NULL), made ready for many small products of `rows` rows in all. It is
 * packed once, and its gradient is one large product after the last of theirs. NULL fails the step. */
typedef struct recurrent_weight recurrent_weight;
recurrent_weight *nets_recurrent_weight(drover_context *ctx, tensor *weight, tensor *bias, size_t rows,
                                        drover_dtype rounding);
/* [a, b] W' + bias + addend. `b` and `addend` may be NULL. */
tensor *nets_recurrent_product(drover_context *ctx, recurrent_weight *w, tensor *a, tensor *b,
                               tensor *addend);

/* From the gates [i, f, g, o] before their activations, and the last cell state, to the new state [h, c]. */
tensor *nets_lstm_cell(drover_context *ctx, tensor *gates, tensor *cell);

typedef struct {
    tensor *input, *hidden, *bias;
    drover_dtype rounding;
} nets_lstm_args;

/* The state [h, c] after each row of `x`, from zeros. Step t is rows [starts[t], starts[t + 1]): one for each
 * sequence that lasts so long, the longest first. */
tensor *nets_lstm(drover_context *ctx, tensor *x, const uint32_t *starts, size_t steps,
                  const nets_lstm_args *args);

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
tensor *nets_convolve(drover_context *ctx, tensor *x, tensor *weight, nets_window window,
                      drover_dtype rounding);

typedef struct {
    tensor *gain, *bias;    /* both or neither */
    float *mean, *variance; /* running statistics: updated by a step that records, and used by any other */
    tensor *residual;       /* added after the norm; may be NULL */
    bool relu;              /* comes last */
} nets_batch_norm_args;

tensor *nets_batch_norm(drover_context *ctx, tensor *x, const nets_batch_norm_args *args);

tensor *nets_max_pool(drover_context *ctx, tensor *x, nets_window window);
/* The mean of each run of `pixels` rows. */
tensor *nets_mean_pool(drover_context *ctx, tensor *x, size_t pixels);

#endif
