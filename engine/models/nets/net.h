/* The inside of a drover_net, for those who write one: net_begin, a net_declare for each array, net_finish.
 * A net owns its arrays; a failure on the way is kept until net_finish. */
#ifndef DROVER_ENGINE_MODELS_NETS_NET_H
#define DROVER_ENGINE_MODELS_NETS_NET_H

#include <drover/nets.h>

#include "common/arena.h"
#include "common/buffer.h"
#include "engine/ops/nets.h"
#include "engine/tensor/context.h"

/* Fails the graph with an input error, unless it has failed already. Evaluates to the empty tensor. */
#define GRAPH_REFUSE(ctx, ...)                                                                               \
    (context_failed(ctx) ? (void)0 : error_write(&(ctx)->error, DROVER_ERROR_INPUT, __VA_ARGS__),            \
     tensor_failed(ctx))

/* `x` has `inputs` columns, and its type is that of the result. */
typedef tensor *net_forward_fn(drover_net *net, tensor *x);

struct drover_net {
    drover_context *ctx;
    drover_dtype rounding, activations;
    uint64_t seed;

    net_forward_fn *forward; /* NULL in the translation model */
    size_t inputs;
    union {
        drover_resnet18_config resnet18;
        drover_seq2seq_config seq2seq;
    } config;
    drover_net_show_fn *show;
    void *show_user;

    arena names;
    buffer arrays, starts;   /* a drover_net_array, and its net_start */
    size_t parameter_floats; /* with the padding between arrays, which stays zero */
    float *values;           /* the parameters, then the buffers */
    float *gradients;        /* followed by Adam's two moments; NULL until the first training graph */
    double *squares;         /* of the gradient, for each of its chunks */

    uint64_t updates, skipped, clean_run;
    float loss_scale;
};

/* An array starts uniform within `spread` of `centre`. */
typedef struct {
    float centre, spread;
    bool is_buffer;
} net_start;

/* Refuses a size of 0, or one so large that it can only be a mistake. */
drover_status net_check_sizes(const uint32_t *sizes, size_t count, drover_error *err);

drover_status net_begin(drover_context *ctx, const drover_net_options *options, drover_net **net,
                        drover_error *err);
void net_declare(drover_net *net, size_t rows, size_t cols, net_start start, const char *name, ...)
    PRINTF_LIKE(5, 6);
/* On failure it frees the net and leaves NULL. */
drover_status net_finish(drover_net **net, drover_error *err);

/* A declared array, in the current graph. */
tensor *net_array(drover_net *net, const char *name, ...) PRINTF_LIKE(2, 3);

/* Layers that several nets have. The names of their arrays start with `prefix`. */
void net_declare_linear(drover_net *net, const char *prefix, size_t inputs, size_t outputs);
tensor *net_linear(drover_net *net, const char *prefix, tensor *x);
void net_declare_lstm(drover_net *net, const char *prefix, size_t inputs, size_t width, float spread);
tensor *net_lstm(drover_net *net, const char *prefix, tensor *x, const uint32_t *starts, size_t steps);
void net_declare_batch_norm(drover_net *net, const char *prefix, size_t channels, bool affine);
tensor *net_batch_norm(drover_net *net, const char *prefix, tensor *x, tensor *residual, bool relu);

/* Hands a layer's output to whoever watches. */
void net_show(drover_net *net, const tensor *t);

/* [1, 1]: the sum of the losses over `divisor`. */
tensor *net_total_loss(drover_context *ctx, drover_dtype dtype, const float *losses, size_t count,
                       size_t divisor);

/* Makes room for gradients and the optimiser's state, once. May fail the graph. */
void net_prepare_training(drover_net *net);

#endif
