/* The cases of resnet18: images from IDX files or from the seed. */
#include <string.h>

#include <drover/nets.h>

#include "client/data/idx.h"
#include "client/prepare/sweep/nets.h"
#include "common/file.h"
#include "common/random.h"

enum { SEEDED_CHANNELS = 3, SEEDED_CLASSES = 1000, SEEDED_MAX_BYTES = 16 << 20 };
enum { MAX_CHANNELS = 16, SIDE_OF_ONE_PIXEL = 32 }; /* The last stage shrinks that to one. */
enum { COUNT, HEIGHT, WIDTH, CHANNELS };

typedef struct {
    idx_array images;
    int32_t *labels;
} image_set;

typedef struct {
    image_set training, held_out;
    uint32_t image_size, classes;
} image_input;

static size_t image_bytes(const idx_array *images) {
    return (size_t)images->shape[HEIGHT] * images->shape[WIDTH] * images->shape[CHANNELS];
}

/* ---- Input ---- */

static drover_status read_file(preparer *p, arena *memory, const char *const *path, bool images,
                               idx_array *out, drover_error *err) {
    const char *where = config_where(p->config, path);
    const char *file;
    TRY(preparer_note_file(p, path, &file, err));
    if (idx_read(file, memory, out, err) != DROVER_OK)
        return error_wrap(err, "%s", where);
    if (images ? out->rank < 3 : out->rank != 1)
        return error_input(
            err, "%s: %s has %zu dimension%s, and %s", where, *path, out->rank, out->rank > 1 ? "s" : "",
            images ? "images have 3 (count, height, width) or 4 (with channels)" : "labels have 1");
    if (out->shape[CHANNELS] > MAX_CHANNELS)
        return error_input(err, "%s: %s has %u channels, which come last, and the most is %d", where, *path,
                           out->shape[CHANNELS], MAX_CHANNELS);
    return DROVER_OK;
}

static drover_status read_set(preparer *p, arena *memory, const char *const *images,
                              const char *const *labels, image_set *out, uint32_t *classes,
                              drover_error *err) {
    idx_array bytes;
    TRY(read_file(p, memory, images, true, &out->images, err));
    TRY(read_file(p, memory, labels, false, &bytes, err));
    size_t count = out->images.shape[COUNT];
    if (bytes.shape[COUNT] != count)
        return error_input(err, "%s: %s has %zu images and %s has %u labels", config_where(p->config, labels),
                           *images, count, *labels, bytes.shape[COUNT]);
    if (!(out->labels = ARENA_NEW(memory, int32_t, count)))
        return error_memory(err);
    for (size_t i = 0; i < count; i++) {
        out->labels[i] = bytes.values[i];
        *classes = bytes.values[i] < *classes ? *classes : bytes.values[i] + 1U;
    }
    return DROVER_OK;
}

static drover_status read_input(preparer *p, arena *memory, image_input *in, drover_error *err) {
    const config_resnet18 *section = &p->config->sweep->resnet18;
    in->classes = 2;
    TRY(read_set(p, memory, &section->images, &section->labels, &in->training, &in->classes, err));
    const uint32_t *shape = in->training.images.shape, *other = in->held_out.images.shape;
    if (shape[HEIGHT] != in->image_size || shape[WIDTH] != in->image_size)
        sweep_note(p, "the images of %s are %u by %u, and are resized to image_size, %u",
                   path_name(section->images), shape[HEIGHT], shape[WIDTH], in->image_size);
    if (!section->test_images)
        return DROVER_OK;
    TRY(read_set(p, memory, &section->test_images, &section->test_labels, &in->held_out, &in->classes, err));
    if (memcmp(shape + HEIGHT, other + HEIGHT, (IDX_MAX_RANK - HEIGHT) * sizeof *shape) != 0)
        return error_input(err, "%s: the test images are %u by %u by %u, and the others %u by %u by %u",
                           config_where(p->config, &section->test_images), other[HEIGHT], other[WIDTH],
                           other[CHANNELS], shape[HEIGHT], shape[WIDTH], shape[CHANNELS]);
    return DROVER_OK;
}

static drover_status seed_input(const preparer *p, arena *memory, image_input *in, drover_error *err) {
    idx_array *images = &in->training.images;
    *images = (idx_array){IDX_MAX_RANK, {1, in->image_size, in->image_size, SEEDED_CHANNELS}, NULL};
    size_t count = SEEDED_MAX_BYTES / image_bytes(images);
    count = count < 2 ? 2 : count > SEEDED_CLASSES ? SEEDED_CLASSES : count;
    uint8_t *pixels = arena_array(memory, count, image_bytes(images));
    in->training.labels = ARENA_NEW(memory, int32_t, count);
    if (!pixels || !in->training.labels)
        return error_memory(err);
    random_stream stream = {.key = p->config->experiment.seed};
    for (size_t i = 0; i < count; i++)
        in->training.labels[i] = (int32_t)random_below(&stream, SEEDED_CLASSES);
    for (size_t i = 0; i < count * image_bytes(images); i++)
        pixels[i] = (uint8_t)random_next(&stream);
    images->shape[COUNT] = (uint32_t)count;
    images->values = pixels;
    in->classes = SEEDED_CLASSES;
    return DROVER_OK;
}

/* ---- The message ---- */

static void append_image(Drover__SweepImages *out, const image_set *from, size_t row) {
    size_t bytes = image_bytes(&from->images);
    memcpy(out->pixels.data + out->pixels.len, from->images.values + row * bytes, bytes);
    out->pixels.len += bytes;
    out->labels[out->n_labels++] = from->labels[row];
}

static drover_status add_case(preparer *p, arena *memory, const image_input *in, const uint32_t *batch_size,
                              drover_error *err) {
    const config_sweep *section = p->config->sweep;
    const idx_array *images = &in->training.images;
    Drover__SweepImages input = DROVER__SWEEP_IMAGES__INIT;
    input.trains = section->resnet18.mode == CONFIG_RESNET_TRAIN;
    if (input.trains && *batch_size == 1 && in->image_size <= SIDE_OF_ONE_PIXEL)
        return error_input(
            err,
            "%s: resnet18 needs a batch_size of 2 or more to train on images of %u pixels a side: "
            "its last batch norms would see one value",
            config_where(p->config, batch_size), in->image_size);
    input.seeded = !section->resnet18.images;
    input.image_size = in->image_size;
    input.classes = in->classes;
    input.height = images->shape[HEIGHT];
    input.width = images->shape[WIDTH];
    input.channels = images->shape[CHANNELS];
    input.held_out = in->held_out.images.shape[COUNT];

    size_t count = images->shape[COUNT];
    uint32_t *rows = sweep_nets_sample(
        p, memory, (uint64_t)*batch_size * (input.trains ? section->train_steps : 1), &count);
    input.pixels.data = arena_array(memory, input.held_out + count, image_bytes(images));
    input.labels = ARENA_NEW(memory, int32_t, input.held_out + count);
    if (!rows || !input.pixels.data || !input.labels)
        return error_memory(err);
    for (size_t i = 0; i < input.held_out; i++)
        append_image(&input, &in->held_out, i);
    for (size_t i = 0; i < count; i++)
        append_image(&input, &in->training, rows[i]);

    drover_resnet18_config net = {input.image_size, input.channels, input.classes, 0};
    uint64_t memory_bytes = drover_resnet18_memory_bytes(&net, *batch_size, input.trains);
    return sweep_nets_add_case(p,
                               &(sweep_net_case){CONFIG_WORKLOAD_RESNET18, *batch_size, &input.base,
                                                 input.held_out, count, memory_bytes},
                               err);
}

drover_status sweep_prepare_resnet18(preparer *p, config_workload workload, drover_error *err) {
    (void)workload;
    const config_sweep *section = p->config->sweep;
    arena memory = {0};
    image_input in = {.image_size = section->resnet18.image_size};
    drover_status status =
        section->resnet18.images ? read_input(p, &memory, &in, err) : seed_input(p, &memory, &in, err);
    for (size_t i = 0; status == DROVER_OK && i < section->batch_size.count; i++)
        status = add_case(p, &memory, &in, &section->batch_size.items[i], err);
    arena_free(&memory);
    return status;
}
