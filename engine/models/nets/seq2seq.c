/* An LSTM encoder and decoder with attention. Nothing is padded: sentences are ranked by length, and a time
 * step holds only those that last so long. */
#include "engine/models/nets/net.h"

#include "common/random.h"
#include "engine/kernels/float_mode.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_LAYERS = 64, MAX_WORDS = 1 << 30, PREFIX_BYTES = 32 };

typedef struct {
    drover_seq2seq_config config;
    const parameter *source_embedding, *target_embedding;
    lstm_layer encoder[MAX_LAYERS];
    const parameter *words; /* [4 * width, width], into the first layer's gates */
    const parameter *gates[MAX_LAYERS], *biases[MAX_LAYERS]; /* [4 * width, 2 * width], of [input, h] */
    const parameter *keys, *merge;                           /* the attention's; `merge` reads [context, h] */
    linear_layer output;
} seq2seq;

/* ---- One side of a batch, step by step ---- */

typedef struct {
    size_t steps, rows;
    uint32_t *starts;   /* [steps + 1]: a pair's row at step t is starts[t] + its rank */
    uint32_t *ranks;    /* for each pair */
    int32_t *words;     /* for each row */
    uint64_t *row_keys; /* for each row's dropout */
    uint32_t *by_pair;  /* all the rows, pair after pair */
} timetable;

typedef enum { SOURCE, TARGET } batch_side;

/* The decoder never reads a target's last word. */
static uint32_t steps_of(const drover_sentence_pair *pair, batch_side side) {
    return side == SOURCE ? pair->source_length : pair->target_length - 1;
}

static int compare_keys(const void *a, const void *b) {
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

/* May fail the step. */
static timetable make_timetable(drover_net *net, const drover_sentence_pair *pairs, size_t count,
                                batch_side side) {
    drover_context *ctx = net->ctx;
    timetable table = {0};
    uint64_t *order = step_alloc(ctx, count, sizeof *order);
    if (!order)
        return table;
    for (size_t i = 0; i < count; i++) {
        order[i] = (uint64_t)~steps_of(&pairs[i], side) << 32 | i;
        table.rows += steps_of(&pairs[i], side);
    }
    qsort(order, count, sizeof *order, compare_keys);
    table.steps = steps_of(&pairs[(uint32_t)order[0]], side);
    table.starts = step_alloc(ctx, table.steps + 1, sizeof(uint32_t));
    table.ranks = step_alloc(ctx, count, sizeof(uint32_t));
    table.words = step_alloc(ctx, table.rows, sizeof(uint32_t));
    table.row_keys = step_alloc(ctx, table.rows, sizeof(uint64_t));
    table.by_pair = step_alloc(ctx, table.rows, sizeof(uint32_t));
    if (context_failed(ctx))
        return table;

    table.starts[0] = 0;
    for (size_t t = 0, running = count; t < table.steps; t++) {
        while (steps_of(&pairs[(uint32_t)order[running - 1]], side) <= t)
            running--;
        table.starts[t + 1] = table.starts[t] + (uint32_t)running;
    }
    for (size_t rank = 0; rank < count; rank++)
        table.ranks[(uint32_t)order[rank]] = (uint32_t)rank;
    uint64_t key = random_at(random_at(net->seed, 1 + side), net->optimizer.steps + net->skipped);
    for (size_t i = 0, done = 0; i < count; i++) {
        for (size_t t = 0; t < steps_of(&pairs[i], side); t++) {
            uint32_t row = table.by_pair[done++] = table.starts[t] + table.ranks[i];
            table.words[row] = (side == SOURCE ? pairs[i].source : pairs[i].target)[t];
            table.row_keys[row] = random_at(random_at(key, i), t);
        }
    }
    return table;
}

/* ---- Forward ---- */

typedef struct {
    drover_net *net;
    const seq2seq *model;
    const drover_sentence_pair *pairs;
    size_t count;
    timetable source, target;

    /* What the encoder hands over, in the order of the decoder's ranks. */
    tensor *states[MAX_LAYERS]; /* [h, c] */
    tensor *keys;
    ops_span *spans;
} translation;

static tensor *layer_output(const translation *job, tensor *state, const uint64_t *row_keys, size_t layer) {
    const drover_seq2seq_config *config = &job->model->config;
    return ops_dropout(job->net->ctx, tensor_columns(job->net->ctx, state, 0, config->hidden_size),
                       &(ops_dropout_args){config->dropout, row_keys, layer});
}

static void encode(translation *job) {
    drover_net *net = job->net;
    drover_context *ctx = net->ctx;
    const timetable *source = &job->source;
    uint32_t *last_rows = step_alloc(ctx, job->count, sizeof *last_rows);
    job->spans = step_alloc(ctx, job->count, sizeof *job->spans);
    if (context_failed(ctx))
        return;
    for (uint32_t i = 0, first = 0; i < job->count; first += job->pairs[i++].source_length) {
        uint32_t length = job->pairs[i].source_length;
        last_rows[job->target.ranks[i]] = source->by_pair[first + length - 1];
        job->spans[job->target.ranks[i]] = (ops_span){first, length};
    }
    tensor *x = ops_embedding(ctx, job->model->source_embedding, source->words, source->rows);
    for (size_t layer = 0; layer < job->model->config.num_layers; layer++) {
        tensor *states = layer_lstm(ctx, &job->model->encoder[layer], x, source->starts, source->steps);
        job->states[layer] = ops_select_rows(ctx, states, last_rows, job->count);
        x = layer_output(job, states, source->row_keys, layer);
        net_show(net, x);
    }
    x = ops_select_rows(ctx, x, source->by_pair, source->rows);
    x = ops_dense(ctx, x, job->model->keys, NULL);
    /* Widened here once, or else every step would do it. */
    job->keys = ops_cast(ctx, x, DROVER_DTYPE_FP32);
}

/* The attention's output for each predicted word, pair after pair. */
static tensor *decode(translation *job) {
    drover_net *net = job->net;
    drover_context *ctx = net->ctx;
    const timetable *target = &job->target;
    const seq2seq *model = job->model;
    size_t layers = model->config.num_layers, width = model->config.hidden_size;
    /* The words are known beforehand, so their share of the first layer's gates is one product. */
    tensor *words = ops_embedding(ctx, model->target_embedding, target->words, target->rows);
    words = ops_dense(ctx, words, model->words, NULL);
    recurrent_weight *cells[MAX_LAYERS];
    for (size_t layer = 0; layer < layers; layer++)
        cells[layer] = nets_recurrent_weight(ctx, model->gates[layer], model->biases[layer], target->rows);
    recurrent_weight *merge = nets_recurrent_weight(ctx, model->merge, NULL, target->rows);
    tensor **outputs = step_alloc(ctx, target->steps, sizeof *outputs);

    tensor *x = nets_zeros(ctx, net->activations, job->count, width);
    for (size_t t = 0; t < target->steps && !context_failed(ctx); t++) {
        size_t first = target->starts[t], rows = target->starts[t + 1] - first;
        x = tensor_rows(ctx, x, 0, rows);
        for (size_t layer = 0; layer < layers; layer++) {
            tensor *state = tensor_rows(ctx, job->states[layer], 0, rows);
            tensor *gates = nets_recurrent_product(ctx, cells[layer], x, tensor_columns(ctx, state, 0, width),
                                                   layer == 0 ? tensor_rows(ctx, words, first, rows) : NULL);
            job->states[layer] = nets_lstm_cell(ctx, gates, tensor_columns(ctx, state, width, width));
            x = layer_output(job, job->states[layer], target->row_keys + first, layer);
        }
        x = outputs[t] =
            nets_recurrent_product(ctx, merge, nets_attend(ctx, x, job->keys, job->spans), x, NULL);
    }
    x = ops_select_rows(ctx, nets_stack_rows(ctx, outputs, target->steps), target->by_pair, target->rows);
    net_show(net, x);
    return x;
}

static bool all_below(const int32_t *words, size_t count, uint32_t limit) {
    for (size_t i = 0; i < count; i++)
        if ((uint32_t)words[i] >= limit)
            return false;
    return true;
}

static tensor *translate(drover_net *net, const drover_sentence_pair *pairs, size_t count) {
    drover_context *ctx = net->ctx;
    const seq2seq *model = net->layers;
    if (net->forward || count == 0)
        return GRAPH_REFUSE(ctx, "translating needs a translation model and at least one pair");
    for (size_t i = 0, words = 0; i < count; i++) {
        const drover_sentence_pair *pair = &pairs[i];
        if (pair->source_length < 1 || pair->target_length < 2)
            return GRAPH_REFUSE(ctx, "pair %zu has no source, or no word to predict", i);
        if ((words += (size_t)pair->source_length + pair->target_length) > MAX_WORDS)
            return GRAPH_REFUSE(ctx, "a batch holds at most %d words", MAX_WORDS);
        if (!all_below(pair->source, pair->source_length, model->config.source_words) ||
            !all_below(pair->target, pair->target_length, model->config.target_words))
            return GRAPH_REFUSE(ctx, "pair %zu has a word that is not in its vocabulary", i);
    }
    net_prepare_training(net);
    translation job = {.net = net, .model = model, .pairs = pairs, .count = count};
    job.source = make_timetable(net, pairs, count, SOURCE);
    job.target = make_timetable(net, pairs, count, TARGET);
    encode(&job);
    return context_failed(ctx) ? tensor_failed(ctx) : decode(&job);
}

static ops_linear_args output_layer(const drover_net *net) {
    return (ops_linear_args){.layer = &((const seq2seq *)net->layers)->output};
}

drover_tensor *drover_seq2seq_logits(drover_net *net, const drover_sentence_pair *pairs, size_t count) {
    FLOAT_DEFAULTS;
    tensor *x = translate(net, pairs, count);
    if (context_failed(net->ctx))
        return x;
    ops_linear_args output = output_layer(net);
    return ops_linear(net->ctx, x, &output);
}

drover_tensor *drover_seq2seq_loss(drover_net *net, const drover_sentence_pair *pairs, size_t count) {
    FLOAT_DEFAULTS;
    drover_context *ctx = net->ctx;
    tensor *x = translate(net, pairs, count);
    int32_t *targets = step_alloc(ctx, x->rows, sizeof *targets);
    float *losses = step_alloc(ctx, x->rows, sizeof *losses);
    if (context_failed(ctx))
        return tensor_failed(ctx);
    for (size_t i = 0, row = 0; i < count; i++)
        for (size_t t = 1; t < pairs[i].target_length; t++)
            targets[row++] = pairs[i].target[t];
    ops_linear_args output = output_layer(net);
    ops_linear_cross_entropy(ctx, x, &output, targets, net->loss_scale / (float)count, losses);
    return net_total_loss(ctx, x->dtype, losses, x->rows, count);
}

/* ---- Making one ---- */

drover_status drover_seq2seq_create(drover_context *context, const drover_net_options *options,
                                    const drover_seq2seq_config *config, drover_net **net,
                                    drover_error *err) {
    FLOAT_DEFAULTS;
    *net = NULL;
    if (config->num_layers > MAX_LAYERS || !(config->dropout >= 0 && config->dropout < 1) ||
        !isfinite(config->init_scale))
        return error_input(err,
                           "a translation model has at most %d layers, a dropout from 0 to below 1, and a "
                           "finite init_scale",
                           MAX_LAYERS);
    uint32_t sizes[] = {config->source_words, config->target_words, config->num_layers, config->hidden_size};
    TRY(net_begin(context, options, sizes, sizeof(seq2seq), net, err));
    drover_net *made = *net;
    seq2seq *model = made->layers;
    model->config = *config;
    size_t width = config->hidden_size;
    net_start start = {.spread = config->init_scale};
    model->source_embedding = net_declare(made, config->source_words, width, start, "source_embedding");
    model->target_embedding = net_declare(made, config->target_words, width, start, "target_embedding");
    model->words = net_declare(made, 4 * width, width, start, "decoder.words");
    for (size_t layer = 0; layer < config->num_layers; layer++) {
        char prefix[PREFIX_BYTES];
        snprintf(prefix, sizeof prefix, "encoder.%zu.", layer);
        model->encoder[layer] = net_declare_lstm(made, prefix, width, width, config->init_scale);
        model->gates[layer] = net_declare(made, 4 * width, 2 * width, start, "decoder.%zu.weight", layer);
        model->biases[layer] = net_declare(made, 1, 4 * width, start, "decoder.%zu.bias", layer);
    }
    model->keys = net_declare(made, width, width, start, "attention.keys");
    model->merge = net_declare(made, width, 2 * width, start, "attention.output");
    model->output.weight = net_declare(made, config->target_words, width, start, "output");
    return net_finish(net, err);
}

uint64_t drover_seq2seq_memory_bytes(const drover_seq2seq_config *config, uint64_t words) {
    uint64_t width = config->hidden_size, layers = config->num_layers, classes = config->target_words;
    uint64_t tables = width * (config->source_words + 2 * classes),
             matrices = width * width * (16 * layers + 7);
    uint64_t values =
        words * width * (72 * layers + 32) + 4 * kernel_min(words, OPS_UNPACKED_LOGIT_ROWS) * classes;
    /* A weight has a gradient and two moments; a recurrent one is also packed twice. */
    return sizeof(float) * (4 * tables + 6 * matrices + values) + ((uint64_t)32 << 20);
}
