/* ResNet-18, with torchvision's layers and names. */
#include "engine/models/nets/net.h"

#include "engine/kernels/float_mode.h"

#include <math.h>

enum { USUAL_WIDTH = 64, BLOCKS = 8, MAX_IMAGE_SIZE = 1 << 14, PREFIX_BYTES = 40 };

typedef struct {
    convolution_layer first, second, shortcut; /* the last only where the first has a stride */
} residual_block;

typedef struct {
    convolution_layer stem;
    residual_block blocks[BLOCKS];
    linear_layer fc;
} resnet18;

static size_t halved(size_t side) {
    return (side + 1) / 2;
}

/* Blocks 2, 4 and 6 halve the side and double the channels. */
static size_t block_stride(size_t index) {
    return index > 0 && index % 2 == 0 ? 2 : 1;
}

static tensor *forward(drover_net *net, tensor *images) {
    drover_context *ctx = net->ctx;
    const resnet18 *r = net->layers;
    size_t side = r->stem.window.side, channels = net->inputs / side / side;
    if (images->needs_grad || images->stride != images->cols)
        return GRAPH_REFUSE(ctx, "ResNet-18 takes images, not the output of another net");
    tensor *x = tensor_reshape(ctx, images, channels); /* [image * y * x, channel] */

    step_mark mark = step_get_mark(ctx);
    x = nets_max_pool(ctx, layer_convolution(ctx, &r->stem, x, NULL, true),
                      (nets_window){halved(side), 3, 2});
    net_show(net, x);
    for (const residual_block *b = r->blocks; b < r->blocks + BLOCKS; b++) {
        x = step_keep(ctx, mark, x);
        tensor *shortcut = b->shortcut.weight ? layer_convolution(ctx, &b->shortcut, x, NULL, false) : x;
        x = layer_convolution(ctx, &b->second, layer_convolution(ctx, &b->first, x, NULL, true), shortcut,
                              true);
        side = b->second.window.side;
        net_show(net, x);
    }
    return ops_dense(ctx, nets_mean_pool(ctx, x, side * side), r->fc.weight, r->fc.bias);
}

static convolution_layer declare(drover_net *net, const char *scope, const char *name, const char *norm_name,
                                 nets_window window, size_t inputs, size_t outputs) {
    char prefix[2 * PREFIX_BYTES];
    snprintf(prefix, sizeof prefix, "%s%s.", scope, norm_name);
    size_t taps = window.size * window.size;
    net_start start = {.spread = sqrtf(6 / (float)(taps * outputs))}; /* He's variance, 2 / fan-out */
    const parameter *weight = net_declare(net, taps * inputs, outputs, start, "%s%s.weight", scope, name);
    return (convolution_layer){weight, window, net_declare_batch_norm(net, prefix, outputs, true)};
}

drover_status drover_resnet18_create(drover_context *context, const drover_net_options *options,
                                     const drover_resnet18_config *config, drover_net **net,
                                     drover_error *err) {
    FLOAT_DEFAULTS;
    *net = NULL;
    size_t side = config->image_size, width = config->width ? config->width : USUAL_WIDTH;
    if (side > MAX_IMAGE_SIZE)
        return error_input(err, "an image's side is at most %d pixels, not %zu", MAX_IMAGE_SIZE, side);
    uint32_t sizes[] = {config->image_size, config->channels, config->classes, (uint32_t)width};
    TRY(net_begin(context, options, sizes, sizeof(resnet18), net, err));
    drover_net *made = *net;
    resnet18 *r = made->layers;
    made->forward = forward;
    made->inputs = side * side * config->channels;
    r->stem = declare(made, "", "conv1", "bn1", (nets_window){side, 7, 2}, config->channels, width);
    side = halved(halved(side));
    for (size_t index = 0; index < BLOCKS; index++) {
        residual_block *b = &r->blocks[index];
        size_t stride = block_stride(index), outputs = width * stride;
        size_t next_side = stride > 1 ? halved(side) : side;
        char scope[PREFIX_BYTES];
        snprintf(scope, sizeof scope, "layer%zu.%zu.", index / 2 + 1, index % 2);
        b->first = declare(made, scope, "conv1", "bn1", (nets_window){side, 3, stride}, width, outputs);
        b->second = declare(made, scope, "conv2", "bn2", (nets_window){next_side, 3, 1}, outputs, outputs);
        if (stride > 1)
            b->shortcut = declare(made, scope, "downsample.0", "downsample.1", (nets_window){side, 1, stride},
                                  width, outputs);
        side = next_side;
        width = outputs;
    }
    r->fc = net_declare_linear(made, "fc.", width, config->classes);
    return net_finish(net, err);
}

uint64_t drover_resnet18_memory_bytes(const drover_resnet18_config *config, uint64_t images, bool training) {
    uint64_t width = config->width ? config->width : USUAL_WIDTH, side = halved(config->image_size);
    uint64_t weights = width * (49 * config->channels + 8 * (uint64_t)config->classes);
    /* The stem's output is the largest, and so sets the size of the scratch too. */
    uint64_t values = side * side * (12 * config->channels + (training ? 7 : 4) * width);
    side = halved(side);
    for (size_t index = 0; index < BLOCKS; index++) {
        uint64_t outputs = width * block_stride(index);
        side = outputs > width ? halved(side) : side;
        weights += outputs * (10 * width + 9 * outputs);
        values += training ? 7 * side * side * outputs : 0;
        width = outputs;
    }
    return sizeof(float) * ((training ? 5 : 2) * weights + images * values) + ((uint64_t)32 << 20);
}
