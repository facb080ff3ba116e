/* Drover's side of nets.py, with the protocol of engine_rounds.c. A round is one update for each of the job's
 * batches, and its outputs are their losses. The job's folder has the weights, and any images. */
#include <drover/nets.h>
#include <stdio.h>

#include "common/arena.h"
#include "common/clock.h"
#include "common/json.h"
#include "engine/formats/weights.h"

typedef struct {
    const json_t *job;
    arena memory;
    drover_context *context;
    drover_net *net;
    size_t batch_size, batches, image_floats;
    float *images;
    int32_t *labels;
    drover_sentence_pair *pairs; /* NULL for ResNet-18 */
} bench;

static uint32_t size_of(const bench *b, const char *key) {
    return (uint32_t)json_get_integer(b->job, key, 0);
}

static int32_t *integers(bench *b, const json_t *list) {
    int32_t *values = ARENA_NEW(&b->memory, int32_t, json_array_size(list));
    for (size_t i = 0; values && i < json_array_size(list); i++)
        values[i] = (int32_t)json_integer_value(json_array_get(list, i));
    return values;
}

static drover_status load(const weights *file, const char *name, float *values, size_t count,
                          drover_error *err) {
    const weights_tensor *t = weights_find(file, name);
    if (!t || t->rows * t->row_elements != count)
        return error_input(err, "the file has no %s of %zu values", name, count);
    return weights_read_f32(file, t, 0, t->rows, values, err);
}

static drover_status open_seq2seq(bench *b, const json_t *pairs, drover_error *err) {
    b->batches = json_array_size(pairs) / b->batch_size;
    b->pairs = ARENA_NEW(&b->memory, drover_sentence_pair, json_array_size(pairs));
    for (size_t i = 0; b->pairs && i < json_array_size(pairs); i++) {
        const json_t *source = json_array_get(json_array_get(pairs, i), 0);
        const json_t *target = json_array_get(json_array_get(pairs, i), 1);
        b->pairs[i] =
            (drover_sentence_pair){integers(b, source), integers(b, target),
                                   (uint32_t)json_array_size(source), (uint32_t)json_array_size(target)};
    }
    TRY(arena_status(&b->memory, err));
    drover_seq2seq_config config = {size_of(b, "source_words"),
                                    size_of(b, "target_words"),
                                    size_of(b, "layers"),
                                    size_of(b, "width"),
                                    (float)json_get_double(b->job, "dropout", 0),
                                    0};
    return drover_seq2seq_create(b->context, &(drover_net_options){0}, &config, &b->net, err);
}

static drover_status open_resnet18(bench *b, const weights *file, drover_error *err) {
    drover_resnet18_config config = {size_of(b, "image_size"), size_of(b, "channels"), size_of(b, "classes"),
                                     0};
    size_t count = json_array_size(json_object_get(b->job, "labels"));
    b->batches = count / b->batch_size;
    b->labels = integers(b, json_object_get(b->job, "labels"));
    b->image_floats = (size_t)config.image_size * config.image_size * config.channels;
    b->images = arena_array(&b->memory, count * b->image_floats, sizeof(float));
    TRY(arena_status(&b->memory, err));
    TRY(load(file, "images", b->images, count * b->image_floats, err));
    return drover_resnet18_create(b->context, &(drover_net_options){0}, &config, &b->net, err);
}

static drover_status open_net(bench *b, drover_error *err) {
    drover_files files;
    weights *file = NULL;
    drover_context_options options = {.threads = size_of(b, "threads")};
    b->batch_size = size_of(b, "batch_size");
    if (b->batch_size == 0)
        return error_input(err, "the job has no batch_size");
    TRY(drover_backend_parse(json_get_text(b->job, "backend", "native"), &options.backend, err));
    TRY(drover_context_create(&options, &b->context, err));
    TRY(drover_files_from_folder(json_get_text(b->job, "folder", ""), &files, err));
    TRY(weights_open(&files, "net", &file, err));
    const json_t *pairs = json_object_get(b->job, "pairs");
    TRY(pairs ? open_seq2seq(b, pairs, err) : open_resnet18(b, file, err));
    size_t count = 0;
    const drover_net_array *arrays = drover_net_arrays(b->net, &count);
    for (size_t i = 0; i < count; i++)
        TRY(load(file, arrays[i].name, arrays[i].values, arrays[i].rows * arrays[i].cols, err));
    return DROVER_OK;
}

static drover_tensor *batch_loss(const bench *b, size_t first) {
    if (b->pairs)
        return drover_seq2seq_loss(b->net, b->pairs + first, b->batch_size);
    drover_tensor *images = drover_tensor_from(
        b->context, DROVER_DTYPE_FP32, b->images + first * b->image_floats, b->batch_size, b->image_floats);
    return drover_net_loss(b->net, drover_net_forward(b->net, images), b->labels + first);
}

static drover_status train(const bench *b, drover_error *err) {
    double started_s = clock_now_s();
    printf("{\"outputs\": [");
    for (size_t batch = 0; batch < b->batches; batch++) {
        float loss = 0;
        drover_graph_begin(b->context, true);
        drover_tensor_read(b->context, batch_loss(b, batch * b->batch_size), &loss);
        TRY(drover_net_backward(b->net, err));
        drover_net_update(b->net, 1e-3, json_get_double(b->job, "max_norm", 0));
        printf("%s%.9g", batch ? ", " : "", loss);
    }
    printf("], \"seconds\": %.9f}\n", clock_now_s() - started_s);
    fflush(stdout);
    return DROVER_OK;
}

int main(int argc, char **argv) {
    drover_error err = {0};
    bench b = {.job = argc == 2 ? json_load_file(argv[1], 0, NULL) : NULL};
    drover_status status = b.job ? open_net(&b, &err) : error_input(&err, "usage: net_rounds JOB.json");
    while (status == DROVER_OK && getchar() == '\n')
        status = train(&b, &err);
    if (status != DROVER_OK)
        fprintf(stderr, "%s\n", err.message);
    return status != DROVER_OK;
}
