/* Linear, LSTM and batch norm: as parts of a net, and each as a net of its own. */
#include "engine/models/nets/net.h"

#include <math.h>

static float default_spread(size_t width) {
    return 1 / sqrtf((float)width);
}

/* ---- Linear ---- */

void net_declare_linear(drover_net *net, const char *prefix, size_t inputs, size_t outputs) {
    net_start start = {.spread = default_spread(inputs)};
    net_declare(net, outputs, inputs, start, "%sweight", prefix);
    net_declare(net, 1, outputs, start, "%sbias", prefix);
}

tensor *net_linear(drover_net *net, const char *prefix, tensor *x) {
    return ops_dense_rounded(net->ctx, x, net_array(net, "%sweight", prefix),
                             net_array(net, "%sbias", prefix), net->rounding);
}

static tensor *linear_forward(drover_net *net, tensor *x) {
    return net_linear(net, "", x);
}

static drover_status begin_module(drover_context *ctx, const drover_net_options *options, uint32_t inputs,
                                  uint32_t outputs, net_forward_fn *forward, drover_net **net,
                                  drover_error *err) {
    *net = NULL;
    TRY(net_check_sizes((uint32_t[]){inputs, outputs}, 2, err));
    TRY(net_begin(ctx, options, net, err));
    (*net)->inputs = inputs;
    (*net)->forward = forward;
    return DROVER_OK;
}

drover_status drover_linear_create(drover_context *context, const drover_net_options *options,
                                   uint32_t inputs, uint32_t outputs, drover_net **net, drover_error *err) {
    TRY(begin_module(context, options, inputs, outputs, linear_forward, net, err));
    net_declare_linear(*net, "", inputs, outputs);
    return net_finish(net, err);
}

/* ---- LSTM ---- */

void net_declare_lstm(drover_net *net, const char *prefix, size_t inputs, size_t width, float spread) {
    net_start start = {.spread = spread};
    net_declare(net, 4 * width, inputs, start, "%sweight_ih", prefix);
    net_declare(net, 4 * width, width, start, "%sweight_hh", prefix);
    net_declare(net, 1, 4 * width, start, "%sbias", prefix);
}

tensor *net_lstm(drover_net *net, const char *prefix, tensor *x, const uint32_t *starts, size_t steps) {
    nets_lstm_args args = {net_array(net, "%sweight_ih", prefix), net_array(net, "%sweight_hh", prefix),
                           net_array(net, "%sbias", prefix), net->rounding};
    return nets_lstm(net->ctx, x, starts, steps, &args);
}

static tensor *lstm_forward(drover_net *net, tensor *x) {
    uint32_t *starts = step_alloc(net->ctx, x->rows + 1, sizeof *starts);
    if (!starts)
        return tensor_failed(net->ctx);
    for (size_t t = 0; t <= x->rows; t++)
        starts[t] = (uint32_t)t;
    tensor *states = net_lstm(net, "", x, starts, x->rows);
    return tensor_columns(net->ctx, states, 0, states->cols / 2);
}

drover_status drover_lstm_create(drover_context *context, const drover_net_options *options, uint32_t inputs,
                                 uint32_t hidden_size, drover_net **net, drover_error *err) {
    TRY(begin_module(context, options, inputs, hidden_size, lstm_forward, net, err));
    net_declare_lstm(*net, "", inputs, hidden_size, default_spread(hidden_size));
    return net_finish(net, err);
}

/* ---- Batch norm ---- */

void net_declare_batch_norm(drover_net *net, const char *prefix, size_t channels, bool affine) {
    if (affine) {
        net_declare(net, 1, channels, (net_start){.centre = 1}, "%sweight", prefix);
        net_declare(net, 1, channels, (net_start){0}, "%sbias", prefix);
    }
    net_declare(net, 1, channels, (net_start){.is_buffer = true}, "%srunning_mean", prefix);
    net_declare(net, 1, channels, (net_start){.centre = 1, .is_buffer = true}, "%srunning_var", prefix);
}

tensor *net_batch_norm(drover_net *net, const char *prefix, tensor *x, tensor *residual, bool relu) {
    if (net->ctx->recording && x->rows < 2)
        return GRAPH_REFUSE(net->ctx, "to train, batch norm needs more than one value a channel");
    nets_batch_norm_args args = {.mean = net_array(net, "%srunning_mean", prefix)->data,
                                 .variance = net_array(net, "%srunning_var", prefix)->data,
                                 .residual = residual,
                                 .relu = relu};
    if (net->parameter_floats > 0) {
        args.gain = net_array(net, "%sweight", prefix);
        args.bias = net_array(net, "%sbias", prefix);
    }
    return nets_batch_norm(net->ctx, x, &args);
}

static tensor *batch_norm_forward(drover_net *net, tensor *x) {
    return net_batch_norm(net, "", x, NULL, false);
}

drover_status drover_batch_norm_create(drover_context *context, const drover_net_options *options,
                                       uint32_t channels, bool affine, drover_net **net, drover_error *err) {
    TRY(begin_module(context, options, channels, channels, batch_norm_forward, net, err));
    net_declare_batch_norm(*net, "", channels, affine);
    return net_finish(net, err);
}
