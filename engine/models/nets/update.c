/* From a loss to new weights: the backward pass, loss scaling, clipping and Adam. */
#include "engine/models/nets/net.h"
#include "engine/tensor/pages.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_FLOATS = 1 << 16, CLEAN_UPDATES_TO_GROW = 2000, MAX_LOSS_SCALE = 1 << 24 };

static size_t count_chunks(const drover_net *net) {
    return (net->parameter_floats + CHUNK_FLOATS - 1) / CHUNK_FLOATS;
}

void net_prepare_training(drover_net *net) {
    if (net->gradients || net->parameter_floats == 0 || context_failed(net->ctx))
        return;
    size_t bytes = 3 * net->parameter_floats * sizeof(float);
    if (!net->squares)
        net->squares = calloc(count_chunks(net), sizeof *net->squares);
    if (!net->squares || !(net->gradients = pages_alloc(bytes))) {
        error_write(&net->ctx->error, DROVER_ERROR_MEMORY, "out of memory: training needs %.0f MB more",
                    (double)bytes / 1e6);
        return;
    }
    drover_net_array *arrays = BUFFER_ITEMS(&net->arrays, drover_net_array);
    for (size_t i = 0; i < BUFFER_COUNT(&net->arrays, drover_net_array); i++)
        if (arrays[i].trains)
            arrays[i].gradient = net->gradients + (arrays[i].values - net->values);
}

drover_status drover_net_backward(drover_net *net, drover_error *err) {
    if (!net->ctx->recording)
        return error_input(err, "only a training graph has a backward pass");
    ops_backward(net->ctx);
    return step_status(net->ctx, err);
}

float drover_net_loss_scale(const drover_net *net) {
    return net->loss_scale;
}

static void square_chunks(void *user, size_t first, size_t end) {
    const drover_net *net = user;
    for (size_t chunk = first; chunk < end; chunk++)
        net->squares[chunk] =
            ops_sum_squares(net->gradients + chunk * CHUNK_FLOATS,
                            kernel_min(net->parameter_floats - chunk * CHUNK_FLOATS, CHUNK_FLOATS));
}

static double gradient_norm(drover_net *net) {
    context_for(net->ctx, count_chunks(net), CHUNK_FLOATS, square_chunks, net);
    double sum = 0;
    for (size_t chunk = 0; chunk < count_chunks(net); chunk++)
        sum += net->squares[chunk];
    return sqrt(sum) / net->loss_scale;
}

static void zero_gradients(void *user, size_t first, size_t end) {
    memset((float *)user + first, 0, (end - first) * sizeof(float));
}

static void adapt_loss_scale(drover_net *net, bool overflowed) {
    net->clean_run = overflowed ? 0 : net->clean_run + 1;
    if (overflowed && net->loss_scale > 1)
        net->loss_scale /= 2;
    else if (!overflowed && net->clean_run % CLEAN_UPDATES_TO_GROW == 0 && net->loss_scale < MAX_LOSS_SCALE)
        net->loss_scale *= 2;
}

double drover_net_update(drover_net *net, double learning_rate, double max_norm) {
    if (!net->gradients)
        return 0;
    size_t count = net->parameter_floats;
    double norm = gradient_norm(net);
    if (isfinite(norm)) {
        double clip = max_norm > 0 ? fmin(1, max_norm / (norm + 1e-6)) : 1;
        ops_adamw(net->ctx, net->values, net->gradients, net->gradients + count, net->gradients + 2 * count,
                  count,
                  &(ops_adamw_args){.learning_rate = learning_rate,
                                    .beta1 = 0.9,
                                    .beta2 = 0.999,
                                    .epsilon = 1e-8,
                                    .step = ++net->updates,
                                    .grad_scale = (float)(clip / net->loss_scale)});
    } else {
        net->skipped++;
    }
    context_for(net->ctx, count, 1, zero_gradients, net->gradients);
    if (net->rounding == DROVER_DTYPE_FP16)
        adapt_loss_scale(net, !isfinite(norm));
    return norm;
}
