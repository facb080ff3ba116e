/* The inside of a drover_net, for those who write one: net_begin, a net_declare for each parameter,
 * net_finish. A net owns its parameters; a failure on the way is kept until net_finish. */
#ifndef DROVER_ENGINE_MODELS_NETS_NET_H
#define DROVER_ENGINE_MODELS_NETS_NET_H

#include <drover/nets.h>

#include "common/arena.h"
#include "common/buffer.h"
#include "engine/layers/nets.h"
#include "engine/ops/optimizer.h"
#include "engine/tensor/context.h"

/* `x` has `inputs` columns, and its type is that of the result. */
typedef tensor *net_forward_fn(drover_net *net, tensor *x);

struct drover_net {
    drover_context *ctx;
    drover_dtype rounding, activations;
    uint64_t seed;

    net_forward_fn *forward; /* NULL in the translation model */
    size_t inputs;
    void *layers; /* each kind of net has its own struct */
    drover_net_show_fn *show;
    void *show_user;

    arena memory;
    buffer arrays, starts; /* for each parameter and buffer: how callers see it, and its net_start */
    parameter_set trained, buffers;
    optimizer optimizer; /* has no vectors until the first training graph */
    uint64_t skipped, clean_run;
    float loss_scale;
};

/* A parameter starts uniform within `spread` of `centre`. */
typedef struct {
    float centre, spread;
    bool is_buffer;
    parameter *parameter;
} net_start;

/* Refuses any of `sizes` that is 0, or so large that it can only be a mistake. The net's layers are zeros. */
drover_status net_begin(drover_context *ctx, const drover_net_options *options, const uint32_t sizes[4],
                        size_t layers_bytes, drover_net **net, drover_error *err);
const parameter *net_declare(drover_net *net, size_t rows, size_t cols, net_start start, const char *name,
                             ...) PRINTF_LIKE(5, 6);
/* On failure it frees the net and leaves NULL. */
drover_status net_finish(drover_net **net, drover_error *err);

/* Layers that several nets have. The names of their parameters start with `prefix`. */
linear_layer net_declare_linear(drover_net *net, const char *prefix, size_t inputs, size_t outputs);
lstm_layer net_declare_lstm(drover_net *net, const char *prefix, size_t inputs, size_t width, float spread);
batch_norm_layer net_declare_batch_norm(drover_net *net, const char *prefix, size_t channels, bool affine);

/* Hands a layer's output to whoever watches. */
void net_show(drover_net *net, const tensor *t);

/* [1, 1]: the sum of the losses over `divisor`. */
tensor *net_total_loss(drover_context *ctx, drover_dtype dtype, const float *losses, size_t count,
                       size_t divisor);

/* In a training graph, makes room for the gradient and the optimiser's state, once. May fail the graph. */
void net_prepare_training(drover_net *net);

#endif
