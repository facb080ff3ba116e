#include "engine/models/forward.h"

#include "common/random.h"
#include "engine/ops/nets.h"
#include "engine/tensor/context.h"

#include <string.h>

typedef struct {
    const model_spec *spec;
    const parameter *tokens; /* the embeddings in use */
    drover_context *ctx;
    const model_batch *batch;
    layer_pass layers;
    uint32_t layer; /* counts through the encoder and the decoder */
} pass;

/* ---- Stacks ---- */

static const int32_t *position_ids(const pass *p, const spec_stack *stack) {
    const model_batch *batch = p->batch;
    int32_t unnumbered = p->spec->unnumbered_token;
    int32_t *ids = step_alloc(p->ctx, batch->count, sizeof *ids);
    uint32_t skipped = 0;
    for (size_t i = 0; ids && i < batch->count; i++) {
        if (batch->positions[i] == 0)
            skipped = 0;
        if (batch->tokens[i] == unnumbered) {
            ids[i] = unnumbered;
            skipped++;
        } else {
            ids[i] = (int32_t)(stack->position_offset + batch->positions[i] - skipped);
        }
    }
    return ids;
}

static tensor *look_up(const pass *p, const parameter *table, const int32_t *ids) {
    return ops_embedding(p->ctx, table, ids, p->batch->count);
}

/* A model with one token type gives it to both texts of a pair. */
static const int32_t *type_ids(const pass *p, const spec_stack *stack) {
    if (stack->types->rows > 1)
        return p->batch->types;
    int32_t *zeros = step_alloc(p->ctx, p->batch->count, sizeof *zeros);
    return zeros ? memset(zeros, 0, p->batch->count * sizeof *zeros) : NULL;
}

static tensor *embed(const pass *p, const spec_stack *stack, const int32_t *tokens) {
    tensor *x = look_up(p, stack->tokens == p->spec->body.tokens ? p->tokens : stack->tokens, tokens);
    if (p->spec->embedding_scale != 0)
        x = ops_scale(p->ctx, x, p->spec->embedding_scale);
    if (stack->types)
        x = ops_add(p->ctx, x, look_up(p, stack->types, type_ids(p, stack)));
    if (stack->positions)
        x = ops_add(p->ctx, x, look_up(p, stack->positions, position_ids(p, stack)));
    return ops_norm(p->ctx, x, &stack->embedding_norm);
}

/* Only the buckets that this batch's rows reach. To dropout they are tokens of the batch's first row. */
static void embed_distances(pass *p) {
    const spec_relative *relative = &p->spec->relative;
    uint32_t farthest = 0;
    for (size_t i = 0; i < p->batch->count; i++)
        farthest = p->batch->positions[i] > farthest ? p->batch->positions[i] : farthest;
    uint32_t first = *(relative->buckets - farthest), count = relative->buckets[farthest] + 1 - first;
    int32_t *ids = step_alloc(p->ctx, count, sizeof *ids);
    uint64_t *keys = p->batch->dropout_keys ? step_alloc(p->ctx, count, sizeof *keys) : NULL;
    for (uint32_t i = 0; ids && i < count; i++)
        ids[i] = (int32_t)(first + i);
    for (uint32_t i = 0; keys && i < count; i++)
        keys[i] = random_at(~p->batch->dropout_keys[0], first + i);
    p->layers.relative =
        ops_norm(p->ctx, ops_embedding(p->ctx, relative->table, ids, count), &relative->norm);
    p->layers.relative_set = (token_set){.count = count, .dropout_keys = keys};
    p->layers.buckets = relative->buckets;
    p->layers.first_bucket = first;
}

static void show_layer(const pass *p, const tensor *x) {
    size_t count = x->rows * x->cols;
    float *values = step_alloc(p->ctx, count, sizeof *values);
    if (!values || count == 0)
        return;
    tensor_read(p->ctx, x, values);
    p->batch->visit_layer(p->batch->visit_user, p->layer, values, count);
}

typedef struct {
    layer_fn *run;
    layer_pass pass;
    const transformer_layer *layer;
    token_set set;
} layer_call;

static tensor *call_layer(const void *args, tensor *x) {
    const layer_call *call = args;
    return call->run(&call->pass, call->layer, x, &call->set);
}

/* A captain's activations would outweigh its share of the weights, so it keeps those of one layer. */
static tensor *run_layer(const pass *p, const transformer_layer *layer, tensor *x, const token_set *set) {
    layer_call call = {p->spec->layer, p->layers, layer, *set};
    bool alone = !p->layers.relative && !p->layers.encoded;
    return alone && p->spec->body.tokens->cut ? ops_recompute(p->ctx, x, call_layer, &call, sizeof call)
                                              : call_layer(&call, x);
}

static tensor *run_stack(pass *p, const spec_stack *stack, const int32_t *tokens, const token_set *wanted) {
    layer_pass *layers = &p->layers;
    layers->mark = step_get_mark(p->ctx);
    layers->causal = stack->causal;
    tensor *x = embed(p, stack, tokens);
    for (uint32_t i = 0; i < stack->layer_count; i++, p->layer++) {
        layers->cache = p->batch->cache ? p->batch->cache[p->layer] : NULL;
        x = run_layer(p, &stack->layers[i], step_keep(p->ctx, layers->mark, x),
                      i + 1 == stack->layer_count ? wanted : &layers->all);
        if (p->batch->visit_layer)
            show_layer(p, x);
    }
    return step_keep(p->ctx, layers->mark, ops_norm(p->ctx, x, &stack->final_norm));
}

/* BART's decoder reads each row one place to the right. */
static const int32_t *shifted_tokens(const pass *p) {
    const model_batch *batch = p->batch;
    int32_t *tokens = step_alloc(p->ctx, batch->count, sizeof *tokens);
    for (size_t i = 0; tokens && i < batch->count; i++)
        tokens[i] = batch->positions[i] == 0 ? p->spec->decoder_start_token : batch->tokens[i - 1];
    return tokens;
}

/* ---- The tokens that are read ---- */

static const uint64_t *dropout_keys_of(drover_context *ctx, const model_batch *batch, const uint32_t *tokens,
                                       size_t count) {
    uint64_t *keys = batch->dropout_keys ? step_alloc(ctx, count, sizeof *keys) : NULL;
    for (size_t i = 0; keys && i < count; i++)
        keys[i] = batch->dropout_keys[tokens[i]];
    return keys;
}

/* Gives `set` each token that is read, once. Returns the place in it of each read. */
static const uint32_t *collect_reads(const pass *p, const batch_reads *reads, token_set *set) {
    const model_batch *batch = p->batch;
    uint32_t *place_of = step_alloc(p->ctx, batch->count, sizeof *place_of);
    uint32_t *tokens = step_alloc(p->ctx, reads->count, sizeof *tokens);
    uint32_t *positions = step_alloc(p->ctx, reads->count, sizeof *positions);
    uint32_t *places = step_alloc(p->ctx, reads->count, sizeof *places);
    ops_sequence *sequences = step_alloc(p->ctx, batch->sequence_count, sizeof *sequences);
    if (!place_of || !tokens || !positions || !places || !sequences)
        return NULL;

    memset(place_of, 0, batch->count * sizeof *place_of);
    for (size_t i = 0; i < reads->count; i++)
        place_of[reads->tokens[i]] = 1;
    uint32_t count = 0;
    for (size_t row = 0; row < batch->sequence_count; row++) {
        ops_span own = batch->sequences[row].queries;
        uint32_t first = count;
        for (uint32_t token = own.first; token < own.first + own.count; token++) {
            if (!place_of[token])
                continue;
            place_of[token] = count;
            tokens[count] = token;
            positions[count++] = batch->positions[token];
        }
        sequences[row] = batch->sequences[row];
        sequences[row].queries = (ops_span){first, count - first};
    }
    for (size_t i = 0; i < reads->count; i++)
        places[i] = place_of[reads->tokens[i]];
    const uint64_t *keys = dropout_keys_of(p->ctx, batch, tokens, count);
    *set = (token_set){count < batch->count ? tokens : NULL, count, positions, keys, sequences};
    return places;
}

tensor *forward_states(const drover_model *model, const model_batch *batch, const batch_reads *reads) {
    const model_spec *spec = model->spec;
    token_set all = {NULL, batch->count, batch->positions, batch->dropout_keys, batch->sequences},
              wanted = all;
    pass p = {spec, model->tokens, model->ctx, batch,
              .layers = {.ctx = model->ctx,
                         .all = all,
                         .sequence_count = batch->sequence_count,
                         .cache_rows = batch->cache_rows}};
    const uint32_t *places = collect_reads(&p, reads, &wanted);
    for (layer_rope i = LAYER_ROPE; i < LAYER_ROPES && spec->ropes[i].size > 0; i++)
        p.layers.angles[i] =
            ops_rope_angles(p.ctx, &spec->ropes[i], batch->positions, batch->row_lengths, batch->count);
    if (spec->relative.table)
        embed_distances(&p);
    const int32_t *tokens = batch->tokens;
    if (spec->encoder.layer_count > 0) {
        p.layers.encoded = run_stack(&p, &spec->encoder, tokens, &all);
        tokens = shifted_tokens(&p);
    }
    return ops_select_rows(p.ctx, run_stack(&p, &spec->body, tokens, &wanted), places, reads->count);
}

/* ---- Heads ---- */

ops_linear_args forward_lm_head(const drover_model *model, const model_batch *batch,
                                const batch_reads *reads) {
    return (ops_linear_args){model->lm_head,
                             .row_keys = dropout_keys_of(model->ctx, batch, reads->tokens, reads->count)};
}

typedef struct {
    const int32_t *tokens;
    tensor *chosen;
} choice;

static void pick_logits(drover_context *ctx, void *user, size_t first, tensor *logits) {
    const choice *job = user;
    float_rows all = tensor_input(ctx, logits), out = tensor_output(ctx, job->chosen);
    for (size_t row = 0; all.data && row < logits->rows; row++)
        for (size_t i = 0; i < job->chosen->cols; i++)
            float_row(out, first + row)[i] = float_row(all, row)[job->tokens[i]];
    context_drop_scratch(ctx);
}

tensor *forward_chosen_logits(const drover_model *model, const model_batch *batch, const batch_reads *reads,
                              const int32_t *tokens, size_t count) {
    tensor *states = forward_states(model, batch, reads);
    if (parameter_base(model->lm_head->weight)->cut) {
        choice job = {tokens, tensor_new(model->ctx, DROVER_DTYPE_FP32, states->rows, count)};
        ops_each_logits(model->ctx, states, &(ops_linear_args){.layer = model->lm_head}, pick_logits, &job);
        return job.chosen;
    }
    linear_layer chosen = *model->lm_head;
    parameter weight = parameter_select_rows(model->ctx, chosen.weight, tokens, count);
    chosen.weight = &weight;
    chosen.frozen.b = parameter_select_rows(model->ctx, &chosen.frozen.b, tokens, count);
    chosen.trainable.b = parameter_select_rows(model->ctx, &chosen.trainable.b, tokens, count);
    return ops_linear(model->ctx, states, &(ops_linear_args){.layer = &chosen});
}

/* [rows, hidden]. An encoder's rows share no token, so each is its sequence's queries. */
static tensor *mean_states(const drover_model *model, const model_batch *batch) {
    drover_context *ctx = model->ctx;
    batch_reads all = {.tokens = step_alloc(ctx, batch->count, sizeof *all.tokens), .count = batch->count};
    for (uint32_t i = 0; all.tokens && i < batch->count; i++)
        all.tokens[i] = i;
    tensor *states = forward_states(model, batch, &all);
    tensor **means = step_alloc(ctx, batch->sequence_count, sizeof(tensor *));
    for (size_t i = 0; means && i < batch->sequence_count; i++) {
        ops_span own = batch->sequences[i].queries;
        means[i] = nets_mean_pool(ctx, tensor_rows(ctx, states, own.first, own.count), own.count);
    }
    return nets_stack_rows(ctx, means, batch->sequence_count);
}

/* One part of the classifier: the adapter's if it has one, else the model's own. */
static const linear_layer *in_use(const model_head_part *replaced, const linear_layer *own) {
    return replaced->layer.weight ? &replaced->layer : own;
}

tensor *forward_class_logits(const drover_model *model, const model_batch *batch, const batch_reads *reads) {
    drover_context *ctx = model->ctx;
    const spec_classifier *classifier = &model->spec->classifier;
    tensor *x = classifier->mean ? mean_states(model, batch) : forward_states(model, batch, reads);
    const uint64_t *keys = dropout_keys_of(ctx, batch, reads->tokens, reads->count);
    if (classifier->dense_name)
        x = ops_linear(ctx, x,
                       &(ops_linear_args){in_use(&model->head_dense, classifier->dense), keys,
                                          classifier->activation, NULL});
    x = ops_norm(ctx, x, &classifier->norm);
    return ops_linear(ctx, x,
                      &(ops_linear_args){in_use(&model->head_out, classifier->out), .row_keys = keys});
}
