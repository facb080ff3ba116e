/* Nets of one layer: linear, LSTM and batch norm. */
#include "engine/models/nets/net.h"

#include "engine/kernels/float_mode.h"

#include <math.h>

typedef union {
    linear_layer linear;
    lstm_layer lstm;
    batch_norm_layer batch_norm;
} any_layer;

static drover_status begin(drover_context *ctx, const drover_net_options *options, uint32_t inputs,
                           uint32_t outputs, net_forward_fn *forward, drover_net **net, drover_error *err) {
    TRY(net_begin(ctx, options, (uint32_t[]){inputs, outputs, 1, 1}, sizeof(any_layer), net, err));
    (*net)->inputs = inputs;
    (*net)->forward = forward;
    return DROVER_OK;
}

static tensor *linear_forward(drover_net *net, tensor *x) {
    return ops_linear(net->ctx, x, &(ops_linear_args){.layer = net->layers});
}

drover_status drover_linear_create(drover_context *context, const drover_net_options *options,
                                   uint32_t inputs, uint32_t outputs, drover_net **net, drover_error *err) {
    FLOAT_DEFAULTS;
    TRY(begin(context, options, inputs, outputs, linear_forward, net, err));
    *(linear_layer *)(*net)->layers = net_declare_linear(*net, "", inputs, outputs);
    return net_finish(net, err);
}

static tensor *lstm_forward(drover_net *net, tensor *x) {
    uint32_t *starts = step_alloc(net->ctx, x->rows + 1, sizeof *starts);
    if (!starts)
        return tensor_failed(net->ctx);
    for (size_t t = 0; t <= x->rows; t++)
        starts[t] = (uint32_t)t;
    tensor *states = layer_lstm(net->ctx, net->layers, x, starts, x->rows);
    return tensor_columns(net->ctx, states, 0, states->cols / 2);
}

drover_status drover_lstm_create(drover_context *context, const drover_net_options *options, uint32_t inputs,
                                 uint32_t hidden_size, drover_net **net, drover_error *err) {
    FLOAT_DEFAULTS;
    TRY(begin(context, options, inputs, hidden_size, lstm_forward, net, err));
    *(lstm_layer *)(*net)->layers =
        net_declare_lstm(*net, "", inputs, hidden_size, 1 / sqrtf((float)hidden_size));
    return net_finish(net, err);
}

static tensor *batch_norm_forward(drover_net *net, tensor *x) {
    return nets_batch_norm(net->ctx, x, net->layers, NULL, false);
}

drover_status drover_batch_norm_create(drover_context *context, const drover_net_options *options,
                                       uint32_t channels, bool affine, drover_net **net, drover_error *err) {
    FLOAT_DEFAULTS;
    TRY(begin(context, options, channels, channels, batch_norm_forward, net, err));
    *(batch_norm_layer *)(*net)->layers = net_declare_batch_norm(*net, "", channels, affine);
    return net_finish(net, err);
}
