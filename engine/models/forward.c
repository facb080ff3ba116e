#include "engine/models/forward.h"

#include <string.h>

/* Some of a batch's tokens: all of them, or those that are read. */
typedef struct {
    const uint32_t *tokens; /* rising; NULL for all */
    size_t count;
    const uint32_t *positions;
    const uint64_t *dropout_keys;
    const ops_sequence *sequences;
} token_set;

typedef struct {
    const drover_model *model;
    drover_context *ctx;
    const model_batch *batch;
    token_set all;
    tensor *angles;
    tensor *encoded; /* what cross-attention reads */
    uint32_t layer;
} pass;

/* ---- Layers with weights ---- */

static float *gradient_of(const pass *p, const float *values) {
    float *gradient = p->batch->gradient;
    return gradient && values ? gradient + (values - p->model->adapters.trainable_values) : NULL;
}

static ops_linear_args linear_args(const pass *p, const spec_linear *linear, const uint64_t *dropout_keys) {
    const drover_model *model = p->model;
    size_t index = (size_t)(linear - model->spec->linears);
    const model_branches *branches = &model->adapters.branches[index];
    ops_linear_args args = {.weight = model_matrix(model, linear->weight),
                            .bias = model_vector(model, linear->bias),
                            .frozen = branches->frozen,
                            .trainable = branches->trainable};
    args.trainable.a_grad = gradient_of(p, args.trainable.a);
    args.trainable.b_grad = gradient_of(p, args.trainable.b);
    args.trainable.dropout.row_keys = dropout_keys;
    args.trainable.dropout.site = index;
    return args;
}

static tensor *project(const pass *p, const spec_linear *linear, tensor *x, const token_set *set,
                       ops_activation activation, tensor *residual) {
    ops_linear_args args = linear_args(p, linear, set->dropout_keys);
    args.activation = activation;
    args.residual = residual;
    return ops_linear(p->ctx, x, &args);
}

static tensor *normalise(const pass *p, const spec_norm *norm, tensor *x) {
    const drover_model *model = p->model;
    if (!norm->gain)
        return x;
    const float *gain = model_vector(model, norm->gain);
    if (model->spec->rms_norm)
        return ops_rms_norm(p->ctx, x, gain, norm->gain->out, model->spec->norm_epsilon);
    return ops_layer_norm(p->ctx, x, gain, model_vector(model, norm->bias), model->spec->norm_epsilon);
}

static tensor *norm_before(const pass *p, const spec_norm *norm, tensor *x) {
    return p->model->spec->norm_first ? normalise(p, norm, x) : x;
}

static tensor *norm_after(const pass *p, const spec_norm *norm, tensor *x) {
    return p->model->spec->norm_first ? x : normalise(p, norm, x);
}

/* ---- Blocks ---- */

static tensor *narrow(const pass *p, tensor *x, const token_set *set) {
    return set->tokens ? ops_select_rows(p->ctx, x, set->tokens, set->count) : x;
}

static tensor *attend(const pass *p, const spec_attention *block, tensor *const qkv[3], tensor *residual,
                      const token_set *set, bool causal) {
    ops_attention_args args = {.heads = block->heads,
                               .kv_heads = block->kv_heads,
                               .scale = block->scale,
                               .sequences = set->sequences,
                               .sequence_count = p->batch->sequence_count,
                               .positions = causal ? set->positions : NULL};
    tensor *mixed = ops_attention(p->ctx, qkv[0], qkv[1], qkv[2], &args);
    return norm_after(p, &block->norm, project(p, block->out, mixed, set, OPS_IDENTITY, residual));
}

/* `x` has every token, and the result those of `set`. */
static tensor *self_attention(const pass *p, const spec_attention *block, tensor *x, const token_set *set,
                              bool causal) {
    tensor *input = norm_before(p, &block->norm, x);
    tensor *qkv[3];
    if (block->qkv) {
        tensor *fused = project(p, block->qkv, input, &p->all, OPS_IDENTITY, NULL);
        size_t width = (size_t)block->heads * block->head_size;
        for (size_t i = 0; i < 3; i++)
            qkv[i] = tensor_columns(p->ctx, fused, i * width, width);
        qkv[0] = narrow(p, qkv[0], set);
    } else {
        qkv[0] = project(p, block->q, narrow(p, input, set), set, OPS_IDENTITY, NULL);
        qkv[1] = project(p, block->k, input, &p->all, OPS_IDENTITY, NULL);
        qkv[2] = project(p, block->v, input, &p->all, OPS_IDENTITY, NULL);
    }
    qkv[0] = normalise(p, &block->q_norm, qkv[0]);
    qkv[1] = normalise(p, &block->k_norm, qkv[1]);
    if (p->angles) {
        qkv[0] = ops_rope(p->ctx, qkv[0], narrow(p, p->angles, set));
        qkv[1] = ops_rope(p->ctx, qkv[1], p->angles);
    }
    for (size_t i = 0; p->batch->cache && i < 2; i++) {
        tensor *cache = p->batch->cache[2 * (size_t)p->layer + i];
        ops_store_rows(p->ctx, cache, p->batch->cache_rows, qkv[1 + i]);
        qkv[1 + i] = cache;
    }
    return attend(p, block, qkv, narrow(p, x, set), set, causal);
}

/* The encoder's rows have the same lengths as the decoder's, so the same spans serve. */
static tensor *cross_attention(const pass *p, const spec_attention *block, tensor *x, const token_set *set) {
    tensor *qkv[3];
    qkv[0] = project(p, block->q, norm_before(p, &block->norm, x), set, OPS_IDENTITY, NULL);
    qkv[1] = project(p, block->k, p->encoded, &p->all, OPS_IDENTITY, NULL);
    qkv[2] = project(p, block->v, p->encoded, &p->all, OPS_IDENTITY, NULL);
    return attend(p, block, qkv, x, set, false);
}

static tensor *feed_forward(const pass *p, const spec_mlp *block, tensor *x, const token_set *set) {
    ops_activation activation = p->model->spec->activation;
    tensor *input = norm_before(p, &block->norm, x);
    tensor *wide = project(p, block->up, input, set, block->gate ? OPS_IDENTITY : activation, NULL);
    if (block->gate)
        wide = ops_gate(p->ctx, project(p, block->gate, input, set, OPS_IDENTITY, NULL), wide, activation);
    return norm_after(p, &block->norm, project(p, block->down, wide, set, OPS_IDENTITY, x));
}

/* ---- Stacks ---- */

static const int32_t *position_ids(const pass *p, const spec_stack *stack) {
    const model_batch *batch = p->batch;
    int32_t unnumbered = p->model->spec->unnumbered_token;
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

static tensor *look_up(const pass *p, const spec_tensor *table, const int32_t *ids) {
    return ops_embedding(p->ctx, model_matrix(p->model, table), ids, p->batch->count);
}

/* A model with one token type gives it to both texts of a pair. */
static const int32_t *type_ids(const pass *p, const spec_stack *stack) {
    if (stack->types->out > 1)
        return p->batch->types;
    int32_t *zeros = step_alloc(p->ctx, p->batch->count, sizeof *zeros);
    return zeros ? memset(zeros, 0, p->batch->count * sizeof *zeros) : NULL;
}

static tensor *embed(const pass *p, const spec_stack *stack, const int32_t *tokens) {
    tensor *x = look_up(p, stack->tokens, tokens);
    if (p->model->spec->embedding_scale != 0)
        x = ops_scale(p->ctx, x, p->model->spec->embedding_scale);
    if (stack->types)
        x = ops_add(p->ctx, x, look_up(p, stack->types, type_ids(p, stack)));
    if (stack->positions)
        x = ops_add(p->ctx, x, look_up(p, stack->positions, position_ids(p, stack)));
    return normalise(p, &stack->embedding_norm, x);
}

static void show_layer(const pass *p, const tensor *x) {
    size_t count = x->rows * x->cols;
    float *values = step_alloc(p->ctx, count, sizeof *values);
    if (!values || count == 0)
        return;
    tensor_read(p->ctx, x, values);
    p->batch->visit_layer(p->batch->visit_user, p->layer, values, count);
}

static tensor *run_stack(pass *p, const spec_stack *stack, const int32_t *tokens, const token_set *wanted) {
    step_mark mark = step_get_mark(p->ctx);
    tensor *x = embed(p, stack, tokens);
    for (uint32_t i = 0; i < stack->layer_count; i++, p->layer++) {
        const spec_layer *layer = &stack->layers[i];
        const token_set *set = i + 1 == stack->layer_count ? wanted : &p->all;
        x = self_attention(p, &layer->self, step_keep(p->ctx, mark, x), set, stack->causal);
        if (layer->cross.out)
            x = cross_attention(p, &layer->cross, x, set);
        x = feed_forward(p, &layer->mlp, step_keep(p->ctx, mark, x), set);
        if (p->batch->visit_layer)
            show_layer(p, x);
    }
    return step_keep(p->ctx, mark, normalise(p, &stack->final_norm, x));
}

/* BART's decoder reads each row one place to the right. */
static const int32_t *shifted_tokens(const pass *p) {
    const model_batch *batch = p->batch;
    int32_t *tokens = step_alloc(p->ctx, batch->count, sizeof *tokens);
    for (size_t i = 0; tokens && i < batch->count; i++)
        tokens[i] = batch->positions[i] == 0 ? p->model->spec->decoder_start_token : batch->tokens[i - 1];
    return tokens;
}

/* ---- The tokens that are read ---- */

static const uint64_t *dropout_keys_of(const pass *p, const uint32_t *tokens, size_t count) {
    uint64_t *keys = p->batch->dropout_keys ? step_alloc(p->ctx, count, sizeof *keys) : NULL;
    for (size_t i = 0; keys && i < count; i++)
        keys[i] = p->batch->dropout_keys[tokens[i]];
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
    *set = (token_set){.tokens = count < batch->count ? tokens : NULL,
                       .count = count,
                       .positions = positions,
                       .dropout_keys = dropout_keys_of(p, tokens, count),
                       .sequences = sequences};
    return places;
}

static pass begin_pass(const drover_model *model, const model_batch *batch) {
    token_set all = {.count = batch->count,
                     .positions = batch->positions,
                     .dropout_keys = batch->dropout_keys,
                     .sequences = batch->sequences};
    return (pass){.model = model, .ctx = model->ctx, .batch = batch, .all = all};
}

tensor *forward_states(const drover_model *model, const model_batch *batch, const batch_reads *reads) {
    const model_spec *spec = model->spec;
    pass p = begin_pass(model, batch);
    token_set wanted = p.all;
    const uint32_t *places = collect_reads(&p, reads, &wanted);
    if (spec->rope_frequencies)
        p.angles = ops_rope_angles(p.ctx, batch->positions, batch->count, spec->rope_frequencies,
                                   spec->body.layers[0].self.head_size);
    const int32_t *tokens = batch->tokens;
    if (spec->encoder.layer_count > 0) {
        p.encoded = run_stack(&p, &spec->encoder, tokens, &p.all);
        tokens = shifted_tokens(&p);
    }
    return ops_select_rows(p.ctx, run_stack(&p, &spec->body, tokens, &wanted), places, reads->count);
}

/* ---- Heads ---- */

ops_linear_args forward_lm_head(const drover_model *model, const model_batch *batch,
                                const batch_reads *reads) {
    pass p = begin_pass(model, batch);
    return linear_args(&p, model->spec->lm_head, dropout_keys_of(&p, reads->tokens, reads->count));
}

/* One part of the classifier: the adapter's if it has one, else the model's own. */
static tensor *head_part(const pass *p, const model_dense *replaced, const spec_linear *own, tensor *x,
                         const token_set *set, ops_activation activation) {
    if (!replaced->weight)
        return project(p, own, x, set, activation, NULL);
    bool trains = p->model->adapters.head_trains;
    tensor *weight = tensor_wrap(p->ctx, replaced->weight, trains ? gradient_of(p, replaced->weight) : NULL,
                                 replaced->out, p->model->spec->info.hidden_size);
    tensor *bias = NULL;
    if (replaced->bias)
        bias = tensor_wrap(p->ctx, replaced->bias, trains ? gradient_of(p, replaced->bias) : NULL, 1,
                           replaced->out);
    x = ops_dense(p->ctx, x, weight, bias);
    return activation == OPS_IDENTITY ? x : ops_activate(p->ctx, x, activation);
}

tensor *forward_class_logits(const drover_model *model, const model_batch *batch, const batch_reads *reads) {
    const spec_classifier *classifier = &model->spec->classifier;
    pass p = begin_pass(model, batch);
    tensor *x = forward_states(model, batch, reads);
    token_set set = {.dropout_keys = dropout_keys_of(&p, reads->tokens, reads->count)};
    if (classifier->dense_name)
        x = head_part(&p, &model->adapters.head_dense, classifier->dense, x, &set, classifier->activation);
    return head_part(&p, &model->adapters.head_out, classifier->out, x, &set, OPS_IDENTITY);
}
