/* A net's parameters, and the calls that every net answers alike. */
#include "engine/models/nets/net.h"

#include "common/random.h"
#include "engine/kernels/float_mode.h"
#include "engine/tensor/dtype.h"
#include "engine/tensor/pages.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SIZE = 1 << 24, FIRST_LOSS_SCALE = 1024, MAX_LOSS_SCALE = 1 << 24, CLEAN_UPDATES_TO_GROW = 2000 };

drover_status net_begin(drover_context *ctx, const drover_net_options *options, const uint32_t sizes[4],
                        size_t layers_bytes, drover_net **net, drover_error *err) {
    *net = NULL;
    for (size_t i = 0; i < 4; i++)
        if (sizes[i] == 0 || sizes[i] > MAX_SIZE)
            return error_input(err, "a net's sizes are from 1 to %d, not %u", MAX_SIZE, sizes[i]);
    drover_precision precision = drover_precision_resolve(options->precision, DROVER_DTYPE_FP32);
    if (!precision_trains(precision))
        return error_input(err, "a net whose weights all train cannot run in %s",
                           drover_precision_name(precision));
    if (!(*net = calloc(1, sizeof **net + layers_bytes)))
        return error_memory(err);
    drover_dtype rounding = precision_format(precision, PACKED_LAYER)->storage;
    **net = (drover_net){ctx,
                         rounding,
                         precision_activations(precision),
                         options->seed,
                         .layers = *net + 1,
                         .loss_scale = rounding == DROVER_DTYPE_FP16 ? FIRST_LOSS_SCALE : 1};
    return DROVER_OK;
}

void drover_net_free(drover_net *net) {
    if (!net)
        return;
    pages_free(net->trained.values);
    pages_free(net->buffers.values);
    optimizer_free(&net->optimizer);
    buffer_free(&net->arrays);
    buffer_free(&net->starts);
    arena_free(&net->memory);
    free(net);
}

drover_arithmetic drover_net_arithmetic(const drover_net *net) {
    drover_arithmetic used = drover_context_arithmetic(net->ctx, DROVER_PRECISION_FP32);
    size_t length = strlen(used.kernel);
    used.activations = net->activations;
    if (net->rounding != DROVER_DTYPE_FP32)
        snprintf(used.kernel + length, sizeof used.kernel - length, ", inputs rounded to %s",
                 drover_dtype_name(net->rounding));
    return used;
}

/* ---- Parameters ---- */

const parameter *net_declare(drover_net *net, size_t rows, size_t cols, net_start start, const char *name,
                             ...) {
    char text[64];
    va_list args;
    va_start(args, name);
    vsnprintf(text, sizeof text, name, args);
    va_end(args);
    parameter made = {arena_strdup(&net->memory, text), rows, cols, .rounding = net->rounding,
                      .activations = net->activations};
    if ((start.parameter = arena_copy(&net->memory, &made, sizeof made)))
        parameter_set_add(start.is_buffer ? &net->buffers : &net->trained, start.parameter);
    drover_net_array array = {made.name, rows, cols, !start.is_buffer, NULL, NULL};
    buffer_append(&net->arrays, &array, sizeof array);
    buffer_append(&net->starts, &start, sizeof start);
    return start.parameter;
}

linear_layer net_declare_linear(drover_net *net, const char *prefix, size_t inputs, size_t outputs) {
    net_start start = {.spread = 1 / sqrtf((float)inputs)};
    const parameter *weight = net_declare(net, outputs, inputs, start, "%sweight", prefix);
    return (linear_layer){weight, .bias = net_declare(net, 1, outputs, start, "%sbias", prefix)};
}

lstm_layer net_declare_lstm(drover_net *net, const char *prefix, size_t inputs, size_t width, float spread) {
    net_start start = {.spread = spread};
    const parameter *input = net_declare(net, 4 * width, inputs, start, "%sweight_ih", prefix);
    const parameter *hidden = net_declare(net, 4 * width, width, start, "%sweight_hh", prefix);
    return (lstm_layer){input, hidden, net_declare(net, 1, 4 * width, start, "%sbias", prefix)};
}

batch_norm_layer net_declare_batch_norm(drover_net *net, const char *prefix, size_t channels, bool affine) {
    batch_norm_layer layer;
    layer.gain = affine ? net_declare(net, 1, channels, (net_start){.centre = 1}, "%sweight", prefix) : NULL;
    layer.bias = affine ? net_declare(net, 1, channels, (net_start){0}, "%sbias", prefix) : NULL;
    layer.mean = net_declare(net, 1, channels, (net_start){.is_buffer = true}, "%srunning_mean", prefix);
    layer.variance =
        net_declare(net, 1, channels, (net_start){1, .is_buffer = true}, "%srunning_var", prefix);
    return layer;
}

drover_status net_finish(drover_net **net, drover_error *err) {
    drover_net *made = *net;
    if (made->memory.failed || made->arrays.failed || made->starts.failed ||
        !parameter_set_place(&made->trained) || !parameter_set_place(&made->buffers)) {
        drover_net_free(made);
        *net = NULL;
        return error_memory(err);
    }
    for (size_t index = 0; index < BUFFER_COUNT(&made->starts, net_start); index++) {
        net_start start = BUFFER_ITEMS(&made->starts, net_start)[index];
        float *values = BUFFER_ITEMS(&made->arrays, drover_net_array)[index].values = start.parameter->values;
        uint64_t key = random_at(random_at(made->seed, 0), index);
        for (size_t i = 0, count = start.parameter->rows * start.parameter->cols; i < count; i++)
            values[i] = start.centre + start.spread * (float)(2 * random_unit(random_at(key, i)) - 1);
    }
    return DROVER_OK;
}

const drover_net_array *drover_net_arrays(const drover_net *net, size_t *count) {
    *count = BUFFER_COUNT(&net->arrays, drover_net_array);
    return BUFFER_ITEMS(&net->arrays, drover_net_array);
}

/* ---- Running ---- */

void drover_net_watch(drover_net *net, drover_net_show_fn *show, void *user) {
    net->show = show;
    net->show_user = user;
}

void net_show(drover_net *net, const tensor *t) {
    float *values = net->show ? context_scratch(net->ctx, t->rows, t->cols * sizeof(float)) : NULL;
    if (!values)
        return;
    tensor_read(net->ctx, t, values);
    net->show(net->show_user, values, t->rows * t->cols);
    context_drop_scratch(net->ctx);
}

drover_tensor *drover_net_forward(drover_net *net, drover_tensor *x) {
    FLOAT_DEFAULTS;
    drover_context *ctx = net->ctx;
    if (!net->forward)
        return GRAPH_REFUSE(ctx, "a translation model takes sentence pairs, not a tensor");
    if (x->cols != net->inputs)
        return GRAPH_REFUSE(ctx, "the net takes rows of %zu values, not of %zu", net->inputs, x->cols);
    net_prepare_training(net);
    x = drover_tensor_cast(ctx, x, drover_dtype_promote(x->dtype, net->activations));
    return context_failed(ctx) ? x : net->forward(net, x);
}

tensor *net_total_loss(drover_context *ctx, drover_dtype dtype, const float *losses, size_t count,
                       size_t divisor) {
    tensor *loss = tensor_new(ctx, dtype, 1, 1);
    float_rows value = tensor_output(ctx, loss);
    if (context_failed(ctx))
        return tensor_failed(ctx);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += losses[i];
    *value.data = (float)(sum / (double)divisor);
    return tensor_commit(ctx, loss, value);
}

drover_tensor *drover_net_loss(drover_net *net, drover_tensor *logits, const int32_t *labels) {
    FLOAT_DEFAULTS;
    drover_context *ctx = net->ctx;
    logits = drover_tensor_cast(ctx, logits, logits->dtype); /* which refuses integers */
    size_t rows = logits->rows;
    for (size_t row = 0; row < rows; row++)
        if ((size_t)labels[row] >= logits->cols)
            return GRAPH_REFUSE(ctx, "row %zu has the label %d, and there are %zu classes", row, labels[row],
                                logits->cols);
    float *losses = step_alloc(ctx, rows, sizeof *losses);
    if (!losses)
        return tensor_failed(ctx);
    ops_cross_entropy(ctx, logits, labels, net->loss_scale / (float)rows, losses);
    return net_total_loss(ctx, logits->dtype, losses, rows, rows);
}

/* ---- Training ---- */

void net_prepare_training(drover_net *net) {
    if (!net->ctx->recording || net->optimizer.gradient || context_failed(net->ctx))
        return;
    if (!optimizer_init(&net->optimizer, &net->trained)) {
        error_write(&net->ctx->error, DROVER_ERROR_MEMORY, "out of memory: training needs %.0f MB more",
                    3.0 * sizeof(float) * (double)net->trained.count / 1e6);
        return;
    }
    parameter_set_bind(&net->trained, net->optimizer.gradient);
    drover_net_array *arrays = BUFFER_ITEMS(&net->arrays, drover_net_array);
    for (size_t i = 0; i < BUFFER_COUNT(&net->starts, net_start); i++)
        arrays[i].gradient = BUFFER_ITEMS(&net->starts, net_start)[i].parameter->gradient;
}

drover_status drover_net_backward(drover_net *net, drover_error *err) {
    FLOAT_DEFAULTS;
    if (!net->ctx->recording)
        return error_input(err, "only a training graph has a backward pass");
    ops_backward(net->ctx);
    return step_status(net->ctx, err);
}

float drover_net_loss_scale(const drover_net *net) {
    return net->loss_scale;
}

double drover_net_update(drover_net *net, double learning_rate, double max_norm) {
    FLOAT_DEFAULTS;
    if (!net->optimizer.gradient)
        return 0;
    double norm =
        optimizer_update(net->ctx, &net->optimizer,
                         (optimizer_args){learning_rate, 0, max_norm, .loss_scale = net->loss_scale});
    bool clean = isfinite(norm), scaled = net->rounding == DROVER_DTYPE_FP16;
    net->skipped += !clean;
    net->clean_run = clean ? net->clean_run + 1 : 0;
    if (scaled && !clean && net->loss_scale > 1)
        net->loss_scale /= 2;
    else if (scaled && clean && net->clean_run % CLEAN_UPDATES_TO_GROW == 0 &&
             net->loss_scale < MAX_LOSS_SCALE)
        net->loss_scale *= 2;
    return norm;
}
