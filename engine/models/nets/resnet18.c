/* ResNet-18, with torchvision's layers and names. */
#include "engine/models/nets/net.h"

#include <math.h>

enum { USUAL_WIDTH = 64, BLOCKS = 8, MAX_IMAGE_SIZE = 1 << 14, PREFIX_BYTES = 40 };

/* A convolution and its batch norm. */
typedef struct {
    char convolution[PREFIX_BYTES], norm[PREFIX_BYTES];
    size_t size, stride;
} unit;

typedef struct {
    unit first, second, shortcut; /* the last only where `first` has a stride */
    size_t inputs, outputs;
} block;

static const unit stem = {"conv1.", "bn1.", 7, 2};

static unit block_unit(size_t index, const char *convolution, const char *norm, size_t size, size_t stride) {
    unit made = {.size = size, .stride = stride};
    snprintf(made.convolution, PREFIX_BYTES, "layer%zu.%zu.%s.", index / 2 + 1, index % 2, convolution);
    snprintf(made.norm, PREFIX_BYTES, "layer%zu.%zu.%s.", index / 2 + 1, index % 2, norm);
    return made;
}

static size_t first_width(const drover_resnet18_config *config) {
    return config->width ? config->width : USUAL_WIDTH;
}

static block block_at(const drover_resnet18_config *config, size_t index) {
    size_t stride = index > 0 && index % 2 == 0 ? 2 : 1, outputs = first_width(config) << index / 2;
    return (block){block_unit(index, "conv1", "bn1", 3, stride), block_unit(index, "conv2", "bn2", 3, 1),
                   block_unit(index, "downsample.0", "downsample.1", 1, stride), outputs / stride, outputs};
}

static size_t halved(size_t side) {
    return (side + 1) / 2;
}

/* ---- Forward ---- */

static tensor *run_unit(drover_net *net, const unit *u, tensor *x, size_t side, tensor *residual, bool relu) {
    x = nets_convolve(net->ctx, x, net_array(net, "%sweight", u->convolution),
                      (nets_window){side, u->size, u->stride}, net->rounding);
    return net_batch_norm(net, u->norm, x, residual, relu);
}

static tensor *forward(drover_net *net, tensor *images) {
    drover_context *ctx = net->ctx;
    const drover_resnet18_config *config = &net->config.resnet18;
    size_t side = config->image_size;
    if (images->needs_grad || images->stride != images->cols)
        return GRAPH_REFUSE(ctx, "ResNet-18 takes images, not the output of another net");
    tensor *x = step_alloc(ctx, 1, sizeof *x);
    if (!x)
        return tensor_failed(ctx);
    *x = (tensor){.dtype = images->dtype,
                  .rows = images->rows * side * side,
                  .cols = config->channels,
                  .stride = config->channels,
                  .data = images->data};

    step_mark mark = step_get_mark(ctx);
    x = run_unit(net, &stem, x, side, NULL, true);
    x = nets_max_pool(ctx, x, (nets_window){halved(side), 3, 2});
    side = halved(halved(side));
    net_show(net, x);
    for (size_t index = 0; index < BLOCKS; index++) {
        block b = block_at(config, index);
        x = step_keep(ctx, mark, x);
        tensor *shortcut = b.first.stride > 1 ? run_unit(net, &b.shortcut, x, side, NULL, false) : x;
        x = run_unit(net, &b.first, x, side, NULL, true);
        side = b.first.stride > 1 ? halved(side) : side;
        x = run_unit(net, &b.second, x, side, shortcut, true);
        net_show(net, x);
    }
    return net_linear(net, "fc.", nets_mean_pool(ctx, x, side * side));
}

/* ---- Making one ---- */

static void declare_unit(drover_net *net, const unit *u, size_t inputs, size_t outputs) {
    /* He's variance, 2 / fan-out. */
    net_start start = {.spread = sqrtf(6 / (float)(u->size * u->size * outputs))};
    net_declare(net, u->size * u->size * inputs, outputs, start, "%sweight", u->convolution);
    net_declare_batch_norm(net, u->norm, outputs, true);
}

drover_status drover_resnet18_create(drover_context *context, const drover_net_options *options,
                                     const drover_resnet18_config *config, drover_net **net,
                                     drover_error *err) {
    *net = NULL;
    uint32_t sizes[] = {config->image_size, config->channels, config->classes, (uint32_t)first_width(config)};
    TRY(net_check_sizes(sizes, ARRAY_COUNT(sizes), err));
    if (config->image_size > MAX_IMAGE_SIZE)
        return error_input(err, "an image's side is at most %d pixels, not %u", MAX_IMAGE_SIZE,
                           config->image_size);
    TRY(net_begin(context, options, net, err));
    drover_net *made = *net;
    made->forward = forward;
    made->inputs = (size_t)config->image_size * config->image_size * config->channels;
    made->config.resnet18 = *config;
    declare_unit(made, &stem, config->channels, first_width(config));
    for (size_t index = 0; index < BLOCKS; index++) {
        block b = block_at(config, index);
        declare_unit(made, &b.first, b.inputs, b.outputs);
        declare_unit(made, &b.second, b.outputs, b.outputs);
        if (b.first.stride > 1)
            declare_unit(made, &b.shortcut, b.inputs, b.outputs);
    }
    net_declare_linear(made, "fc.", block_at(config, BLOCKS - 1).outputs, config->classes);
    return net_finish(net, err);
}

uint64_t drover_resnet18_memory_bytes(const drover_resnet18_config *config, uint64_t images, bool training) {
    uint64_t width = first_width(config), side = halved(config->image_size);
    uint64_t weights = width * (49 * config->channels + 8 * (uint64_t)config->classes);
    /* The stem's output is the largest, and so sets the size of the scratch too. */
    uint64_t values = side * side * (12 * config->channels + (training ? 7 : 4) * width);
    side = halved(side);
    for (size_t index = 0; index < BLOCKS; index++) {
        block b = block_at(config, index);
        side = b.first.stride > 1 ? halved(side) : side;
        weights += b.outputs * (10 * b.inputs + 9 * b.outputs);
        values += training ? 7 * side * side * b.outputs : 0;
    }
    return sizeof(float) * ((training ? 5 : 2) * weights + images * values) + ((uint64_t)32 << 20);
}
