/* A round is `train_steps` updates of ResNet-18, on the same batches each time, or one batch of inference. */
#include <string.h>

#include "common/clock.h"
#include "worker/jobs/sweep/net.h"

typedef struct {
    sweep_net n;
    const Drover__SweepImages *input;
    size_t stored_bytes, sized_bytes; /* Of one image: as it came, and as the net takes it. */
    uint8_t *pixels;
    int32_t *labels;
} recogniser;

static bool is_whole(const sweep_trial *trial, const Drover__SweepImages *input) {
    double bytes = (double)input->height * input->width * input->channels * (double)input->n_labels;
    for (size_t i = 0; i < input->n_labels; i++)
        if ((uint32_t)input->labels[i] >= input->classes)
            return false;
    return bytes > 0 && bytes == (double)input->pixels.len && input->held_out < input->n_labels &&
           trial->work->quality_rows <= input->n_labels;
}

static drover_status open_recogniser(sweep_trial *trial, drover_error *err) {
    recogniser *r = trial->state;
    const Drover__SweepImages *input = r->input =
        sweep_net_input(trial, &drover__sweep_images__descriptor, err);
    if (!input)
        return error_status(err);
    if (!is_whole(trial, input))
        return error_input(err, "the sweep job's images and labels do not add up");
    drover_net_options options = sweep_net_options(trial);
    drover_resnet18_config config = {input->image_size, input->channels, input->classes, 0};
    TRY(drover_resnet18_create(trial->context, &options, &config, &r->n.net, err));
    trial->arithmetic = drover_net_arithmetic(r->n.net);
    r->n.trains = input->trains;
    r->stored_bytes = input->pixels.len / input->n_labels;
    r->sized_bytes = (size_t)input->image_size * input->image_size * input->channels;
    r->pixels = arena_array(job_memory(trial->job), trial->work->batch_size, r->sized_bytes);
    r->labels = ARENA_NEW(job_memory(trial->job), int32_t, trial->work->batch_size);
    return arena_status(job_memory(trial->job), err);
}

/* Each pixel takes the one that its centre falls in. */
static void resize(const Drover__SweepImages *input, const uint8_t *from, uint8_t *to) {
    size_t side = input->image_size, channels = input->channels;
    for (size_t y = 0; y < side; y++) {
        const uint8_t *line = from + (2 * y + 1) * input->height / (2 * side) * input->width * channels;
        for (size_t x = 0; x < side; x++, to += channels)
            memcpy(to, line + (2 * x + 1) * input->width / (2 * side) * channels, channels);
    }
}

/* Begins a graph with `count` images from `first`, counted from `start` and going round, in [0, 1]. */
static drover_tensor *take_batch(const sweep_trial *trial, bool training, size_t start, size_t first,
                                 size_t count) {
    const recogniser *r = trial->state;
    const Drover__SweepImages *input = r->input;
    for (size_t i = 0; i < count; i++) {
        size_t row = start + (first + i) % (input->n_labels - start);
        const uint8_t *image = input->pixels.data + row * r->stored_bytes;
        if (input->height == input->image_size && input->width == input->image_size)
            memcpy(r->pixels + i * r->sized_bytes, image, r->sized_bytes);
        else
            resize(input, image, r->pixels + i * r->sized_bytes);
        r->labels[i] = input->labels[row];
    }
    drover_context *ctx = trial->context;
    drover_graph_begin(ctx, training);
    drover_tensor *bytes = drover_tensor_from(ctx, DROVER_DTYPE_UINT8, r->pixels, count, r->sized_bytes);
    return drover_tensor_scale(ctx, drover_tensor_cast(ctx, bytes, trial->arithmetic.activations),
                               1.0F / UINT8_MAX);
}

static drover_status run(sweep_trial *trial, drover_error *err) {
    recogniser *r = trial->state;
    size_t size = trial->work->batch_size;
    if (!r->n.trains) {
        drover_net_forward(r->n.net, take_batch(trial, false, r->input->held_out, 0, size));
        trial->units = size;
        return drover_graph_status(trial->context, err);
    }
    for (size_t i = 0; i < trial->rounds->train_steps; i++) {
        double started_s = clock_now_s();
        drover_tensor *images = take_batch(trial, true, r->input->held_out, i * size, size);
        sweep_step step = {.reader_s = clock_now_s() - started_s, .samples = size, .units = size};
        const drover_tensor *loss =
            drover_net_loss(r->n.net, drover_net_forward(r->n.net, images), r->labels);
        TRY(sweep_net_update(trial, &r->n, loss, 0, started_s, step, err));
    }
    return DROVER_OK;
}

static drover_status probe_recogniser(sweep_trial *trial, sweep_probe *probe, drover_error *err) {
    const recogniser *r = trial->state;
    size_t count = trial->work->quality_rows, size = trial->work->batch_size;
    /* A net that never trained, or did on seeded labels, has no accuracy worth the name. */
    const int32_t *labels = r->n.trains && !r->input->seeded ? r->labels : NULL;
    sweep_probe_expect(probe, SWEEP_PREDICTS_CLASSES, count, r->input->classes);
    for (size_t first = 0; first < count; first += size) {
        sweep_net_watch(&r->n, first == 0 ? probe : NULL);
        drover_tensor *images =
            take_batch(trial, false, 0, first, count - first < size ? count - first : size);
        TRY(sweep_net_probe(trial, drover_net_forward(r->n.net, images), labels, probe, err));
    }
    return sweep_net_describe(trial, &r->n, err);
}

const sweep_workload sweep_resnet18 = {"resnet18",      "images", sizeof(recogniser),
                                       open_recogniser, run,      probe_recogniser};
