/* A net's arrays, and the calls that every net answers alike. */
#include "engine/models/nets/net.h"

#include "common/random.h"
#include "engine/tensor/dtype.h"
#include "engine/tensor/pages.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SIZE = 1 << 24, NAME_BYTES = 64, FIRST_LOSS_SCALE = 1024 };

drover_status net_check_sizes(const uint32_t *sizes, size_t count, drover_error *err) {
    for (size_t i = 0; i < count; i++)
        if (sizes[i] == 0 || sizes[i] > MAX_SIZE)
            return error_input(err, "a net's sizes are from 1 to %d, not %u", MAX_SIZE, sizes[i]);
    return DROVER_OK;
}

drover_status net_begin(drover_context *ctx, const drover_net_options *options, drover_net **net,
                        drover_error *err) {
    drover_precision precision = drover_precision_resolve(options->precision, DROVER_DTYPE_FP32);
    if (precision == DROVER_PRECISION_INT8 || precision > DROVER_PRECISION_AS_STORED)
        return error_input(err, "a net whose weights all train cannot run in %s",
                           drover_precision_name(precision));
    if (!(*net = malloc(sizeof **net)))
        return error_memory(err);
    drover_dtype rounding = precision_storage(precision);
    **net = (drover_net){.ctx = ctx,
                         .rounding = rounding,
                         .activations = precision_activations(precision),
                         .seed = options->seed,
                         .loss_scale = rounding == DROVER_DTYPE_FP16 ? FIRST_LOSS_SCALE : 1};
    return DROVER_OK;
}

void drover_net_free(drover_net *net) {
    if (!net)
        return;
    pages_free(net->values);
    pages_free(net->gradients);
    free(net->squares);
    buffer_free(&net->arrays);
    buffer_free(&net->starts);
    arena_free(&net->names);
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

/* ---- Arrays ---- */

void net_declare(drover_net *net, size_t rows, size_t cols, net_start start, const char *name, ...) {
    char text[NAME_BYTES];
    va_list args;
    va_start(args, name);
    vsnprintf(text, sizeof text, name, args);
    va_end(args);
    drover_net_array array = {arena_strdup(&net->names, text), rows, cols, !start.is_buffer, NULL, NULL};
    buffer_append(&net->arrays, &array, sizeof array);
    buffer_append(&net->starts, &start, sizeof start);
}

static size_t padded_floats(const drover_net_array *array) {
    return kernel_round_up(array->rows * array->cols, KERNEL_LANES);
}

static void start_array(const drover_net_array *array, net_start start, uint64_t key) {
    size_t count = array->rows * array->cols;
    for (size_t i = 0; i < count; i++)
        array->values[i] = start.centre + start.spread * (float)(2 * random_unit(random_at(key, i)) - 1);
}

static bool place_arrays(drover_net *net) {
    drover_net_array *arrays = BUFFER_ITEMS(&net->arrays, drover_net_array);
    size_t count = BUFFER_COUNT(&net->arrays, drover_net_array), total = 0;
    for (size_t i = 0; i < count; i++) {
        total += padded_floats(&arrays[i]);
        net->parameter_floats += arrays[i].trains ? padded_floats(&arrays[i]) : 0;
    }
    if (!(net->values = pages_alloc(total * sizeof(float))))
        return false;
    float *next[2] = {[true] = net->values, [false] = net->values + net->parameter_floats};
    for (size_t i = 0; i < count; i++) {
        arrays[i].values = next[arrays[i].trains];
        next[arrays[i].trains] += padded_floats(&arrays[i]);
        start_array(&arrays[i], BUFFER_ITEMS(&net->starts, net_start)[i],
                    random_at(random_at(net->seed, 0), i));
    }
    return true;
}

drover_status net_finish(drover_net **net, drover_error *err) {
    drover_net *made = *net;
    if (!made->names.failed && !made->arrays.failed && !made->starts.failed && place_arrays(made))
        return DROVER_OK;
    drover_net_free(made);
    *net = NULL;
    return error_memory(err);
}

const drover_net_array *drover_net_arrays(const drover_net *net, size_t *count) {
    *count = BUFFER_COUNT(&net->arrays, drover_net_array);
    return BUFFER_ITEMS(&net->arrays, drover_net_array);
}

tensor *net_array(drover_net *net, const char *name, ...) {
    char text[NAME_BYTES];
    va_list args;
    va_start(args, name);
    vsnprintf(text, sizeof text, name, args);
    va_end(args);
    if (net->ctx->recording)
        net_prepare_training(net);
    size_t count = 0, i = 0;
    const drover_net_array *arrays = drover_net_arrays(net, &count);
    while (i < count && strcmp(arrays[i].name, text) != 0)
        i++;
    assert(i < count);
    return tensor_wrap(net->ctx, arrays[i].values, arrays[i].gradient, arrays[i].rows, arrays[i].cols);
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
    drover_context *ctx = net->ctx;
    if (!net->forward)
        return GRAPH_REFUSE(ctx, "a translation model takes sentence pairs, not a tensor");
    if (x->cols != net->inputs)
        return GRAPH_REFUSE(ctx, "the net takes rows of %zu values, not of %zu", net->inputs, x->cols);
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
