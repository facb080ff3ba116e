/* Describes a spec as one of llama.cpp's architectures, and lists its tensors under their names there. Each
 * of those is a fixed graph, which follows fewer settings than our family does. */
#include "engine/export/exporter.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef enum { BIASES_NEVER, BIASES_ANY, BIASES_ALWAYS } bias_rule;

typedef struct {
    const char *family, *name;
    ops_activation activation;
    bias_rule biases;        /* of the attention's output and the MLP */
    bool pairs;              /* RoPE turns neighbours */
    bool untied;             /* it needs an output matrix of its own */
    bool any_frequencies;    /* it takes a divisor for each */
    bool square;             /* the heads must add up to the hidden size */
    bool windows;            /* they may slide, in all but the last layer of a period */
    uint32_t no_rope_period; /* whose last layer has no RoPE */
} architecture;

static const architecture ARCHITECTURES[] = {
    {"gpt2", "gpt2", OPS_GELU_TANH, BIASES_ALWAYS, .square = true},
    {"gpt_neox", "gptneox", OPS_GELU_TANH, BIASES_ALWAYS, .untied = true, .square = true},
    {"llama", "llama", OPS_SILU, BIASES_ANY, .pairs = true, .any_frequencies = true},
    {"mistral", "llama", OPS_SILU, BIASES_ANY, .pairs = true, .any_frequencies = true},
    {"smollm3", "smollm3", OPS_SILU, .pairs = true, .no_rope_period = 4},
    {"qwen2", "qwen2", OPS_SILU, .square = true},
    {"qwen3", "qwen3", OPS_SILU, BIASES_NEVER, .square = false},
    {"phi3", "phi3", OPS_SILU, .square = true},
    {"gemma3_text", "gemma3", OPS_GELU_TANH, .windows = true},
};

static bool is_close(double a, double b) {
    return fabs(a - b) <= 1e-6 * fabs(b);
}

/* ---- What it cannot follow ---- */

/* NULL if there is nothing. */
static const char *layer_objection(const architecture *a, const model_spec *spec, uint32_t index) {
    const attention_block *self = &spec->body.layers[index].self;
    const mlp_block *mlp = &spec->body.layers[index].mlp;
    /* Its one GELU is the tanh form, read from a table of f16, which is as near to the exact form. */
    if ((mlp->activation == OPS_GELU_ERF ? OPS_GELU_TANH : mlp->activation) != a->activation)
        return "this activation (hidden_act)";
    if (!is_close(self->scale, 1 / sqrt(self->head_size)))
        return "an attention scale other than 1 / sqrt(head size)";
    if (a->biases == BIASES_ALWAYS ? !self->out->bias
                                   : a->biases == BIASES_NEVER && (self->out->bias || mlp->down->bias))
        return "this attention_bias or mlp_bias";
    if (a->square && self->heads * self->head_size != spec->info.hidden_size)
        return "this head_dim";
    if (a->no_rope_period && (self->rope == LAYER_NO_ROPE) != ((index + 1) % a->no_rope_period == 0))
        return "no_rope_layers other than every fourth";
    return NULL;
}

static drover_status refuse(const exporter *e, const char *what) {
    return error_input(e->err, "llama.cpp's %s cannot follow %s", e->header.architecture, what);
}

/* ---- Settings ---- */

static drover_status describe_windows(exporter *e, const architecture *a) {
    const spec_stack *body = &e->spec->body;
    uint32_t window = 0, period = 1;
    for (uint32_t i = 0; i < body->layer_count; i++)
        window = window ? window : body->layers[i].self.window;
    while (period <= body->layer_count && body->layers[period - 1].self.window)
        period++;
    e->context_length = e->spec->info.max_positions;
    if (a->windows && window) {
        for (uint32_t i = 0; i < body->layer_count; i++)
            if (!body->layers[i].self.window != ((i + 1) % period == 0))
                return refuse(e, "layer_types that do not repeat");
        gguf_set_count(&e->header, ".attention.sliding_window", window);
        gguf_set_count(&e->header, ".attention.sliding_window_pattern", period);
        gguf_set_real(&e->header, ".rope.freq_base_swa", e->spec->ropes[LAYER_LOCAL_ROPE].theta);
    } else if (window && window < e->context_length) {
        /* Within the window, a layer that has one is like any other. */
        e->context_length = window;
        export_warn(e,
                    "llama.cpp's %s has no sliding window, so the context is cut to the window's %u tokens",
                    a->name, window);
    }
    gguf_set_count(&e->header, ".context_length", e->context_length);
    if (strcmp(a->name, "phi3") == 0) /* Older versions need the key. */
        gguf_set_count(&e->header, ".attention.sliding_window", 0);
    return DROVER_OK;
}

/* By how much a pair turns more slowly than theta alone would have it. */
static double slowing(const rope_table *rope, const float *frequencies, uint32_t pair) {
    return pow(rope->theta, -2.0 * pair / rope->size) / frequencies[pair];
}

static bool is_slowed_by(const rope_table *rope, double factor) {
    for (uint32_t pair = 0; pair < rope->size / 2; pair++)
        if (!is_close(slowing(rope, rope->frequencies, pair), factor))
            return false;
    return true;
}

static void list_slowing(exporter *e, const char *name, const float *frequencies) {
    const rope_table *rope = &e->spec->ropes[LAYER_ROPE];
    float *values = ARENA_NEW(&e->memory, float, rope->size / 2);
    for (uint32_t pair = 0; values && pair < rope->size / 2; pair++)
        values[pair] = (float)slowing(rope, frequencies, pair);
    exported_tensor item = {.columns = rope->size / 2, .values = values};
    snprintf(item.name, sizeof item.name, "%s.weight", name);
    buffer_append(&e->tensors, &item, sizeof item);
}

static void set_scaling(gguf_header *h, const char *type, double factor, double first_length) {
    gguf_set_text(h, ".rope.scaling.type", type);
    if (factor)
        gguf_set_real(h, ".rope.scaling.factor", factor);
    if (first_length)
        gguf_set_count(h, ".rope.scaling.original_context_length", (uint64_t)first_length);
}

static drover_status describe_rope(exporter *e, const architecture *a) {
    const rope_table *rope = &e->spec->ropes[LAYER_ROPE], *local = &e->spec->ropes[LAYER_LOCAL_ROPE];
    gguf_header *h = &e->header;
    gguf_set_count(h, ".rope.dimension_count", rope->size);
    gguf_set_real(h, ".rope.freq_base", rope->theta);
    double scale = rope->scale, factor = slowing(rope, rope->frequencies, 0);
    if (local->size && (!is_slowed_by(local, 1) || local->scale != 1 || scale != 1))
        return refuse(e, "this RoPE scaling beside a sliding window");
    if (rope->long_frequencies && (a->any_frequencies || strcmp(a->name, "phi3") == 0)) {
        set_scaling(h, "longrope", 0, rope->short_length);
        list_slowing(e, "rope_factors_short", rope->frequencies);
        list_slowing(e, "rope_factors_long", rope->long_frequencies);
        export_warn(e,
                    "llama.cpp chooses LongRoPE's factors by its context's size, not the text's: for texts "
                    "of up to %u tokens, give it no larger a context",
                    rope->short_length);
    } else if (rope->yarn_factor > 1) {
        set_scaling(h, "yarn", rope->yarn_factor, rope->yarn_length);
        scale /= 1 + 0.1 * log(rope->yarn_factor); /* which llama.cpp applies unasked */
    } else if (!rope->long_frequencies && is_slowed_by(rope, factor)) {
        if (!is_close(factor, 1))
            set_scaling(h, "linear", factor, 0);
    } else if (a->any_frequencies) {
        list_slowing(e, "rope_freqs", rope->frequencies);
    } else {
        return refuse(e, "this RoPE scaling");
    }
    if (!is_close(scale, 1))
        gguf_set_real(h, ".rope.scaling.attn_factor", scale);
    return DROVER_OK;
}

static void describe_sizes(exporter *e, const architecture *a) {
    const model_spec *spec = e->spec;
    const transformer_layer *layer = spec->body.layers;
    const norm_layer *norm = &spec->body.final_norm;
    gguf_header *h = &e->header;
    gguf_set_count(h, ".block_count", spec->body.layer_count);
    gguf_set_count(h, ".vocab_size", spec->info.vocab_size);
    gguf_set_count(h, ".embedding_length", spec->info.hidden_size);
    gguf_set_count(h, ".feed_forward_length", layer->mlp.down->weight->cols);
    gguf_set_count(h, ".attention.head_count", layer->self.heads);
    gguf_set_count(h, ".attention.head_count_kv", layer->self.kv_heads);
    gguf_set_count(h, ".attention.key_length", layer->self.head_size);
    gguf_set_count(h, ".attention.value_length", layer->self.head_size);
    gguf_set_real(h, norm->centre ? ".attention.layer_norm_epsilon" : ".attention.layer_norm_rms_epsilon",
                  norm->epsilon);
    if (strcmp(a->name, "gptneox") == 0)
        gguf_set_flag(h, ".use_parallel_residual", spec->layer != layer_pre_norm);
}

/* ---- Tensors. An absent part lists nothing. ---- */

static void list(exporter *e, const char *scope, const char *name, const char *part, exported_tensor item) {
    const parameter *source = item.source;
    if (!source)
        return;
    snprintf(item.name, sizeof item.name, "%s%s.%s", scope, name, part);
    item.rows = source->is_vector ? 0 : source->rows;
    item.columns = source->cols;
    item.type = source->is_vector || source == e->spec->body.positions ? DROVER_GGUF_F32 : e->options->type;
    buffer_append(&e->tensors, &item, sizeof item);
}

static void list_linear(exporter *e, const char *scope, const char *name, const linear_layer *linear,
                        row_order order) {
    if (!linear)
        return;
    list(e, scope, name, "weight", (exported_tensor){.source = linear->weight, .order = order});
    list(e, scope, name, "bias", (exported_tensor){.source = linear->bias, .order = order});
}

static void list_norm(exporter *e, const char *scope, const char *name, const norm_layer *norm) {
    list(e, scope, name, "weight", (exported_tensor){.source = norm->gain, .offset = norm->from_one});
    list(e, scope, name, "bias", (exported_tensor){.source = norm->bias});
}

static void list_layer(exporter *e, const architecture *a, uint32_t index) {
    const attention_block *self = &e->spec->body.layers[index].self;
    const mlp_block *mlp = &e->spec->body.layers[index].mlp;
    char scope[16];
    snprintf(scope, sizeof scope, "blk.%u.", index);
    list_norm(e, scope, "attn_norm", &self->norm);
    list_linear(e, scope, "attn_qkv", self->qkv, self->interleaved ? ORDER_GATHERED : ORDER_KEPT);
    list_linear(e, scope, "attn_q", self->q, a->pairs ? ORDER_PAIRED : ORDER_KEPT);
    list_linear(e, scope, "attn_k", self->k, a->pairs ? ORDER_PAIRED : ORDER_KEPT);
    list_linear(e, scope, "attn_v", self->v, ORDER_KEPT);
    list_norm(e, scope, "attn_q_norm", &self->q_norm);
    list_norm(e, scope, "attn_k_norm", &self->k_norm);
    list_linear(e, scope, "attn_output", self->out, ORDER_KEPT);
    list_norm(e, scope, "post_attention_norm", &self->out_norm);
    list_norm(e, scope, "ffn_norm", &mlp->norm);
    list_linear(e, scope, "ffn_gate", mlp->gate, ORDER_KEPT);
    list_linear(e, scope, "ffn_up", mlp->gate_up ? mlp->gate_up : mlp->up, ORDER_KEPT);
    list_linear(e, scope, "ffn_down", mlp->down, ORDER_KEPT);
    list_norm(e, scope, "post_ffw_norm", &mlp->out_norm);
}

drover_status export_architecture(exporter *e) {
    const model_spec *spec = e->spec;
    const architecture *a = ARCHITECTURES, *end = a + ARRAY_COUNT(ARCHITECTURES);
    while (a < end && strcmp(a->family, spec->info.family) != 0)
        a++;
    if (a == end)
        return error_input(e->err, "only decoders are exported, and %s is not one", spec->info.family);
    if (!spec->lm_head || spec->info.label_count)
        return error_input(e->err, "it is a classifier, and only language models are exported");
    e->header.architecture = a->name;
    gguf_set_text(&e->header, "general.architecture", a->name);
    describe_sizes(e, a);
    TRY(describe_windows(e, a));
    if (spec->ropes[LAYER_ROPE].size)
        TRY(describe_rope(e, a));

    list(e, "", "token_embd", "weight", (exported_tensor){.source = spec->body.tokens});
    list(e, "", "position_embd", "weight", (exported_tensor){.source = spec->body.positions});
    for (uint32_t i = 0; i < spec->body.layer_count; i++) {
        const char *objection = layer_objection(a, spec, i);
        if (objection)
            return refuse(e, objection);
        list_layer(e, a, i);
    }
    list_norm(e, "", "output_norm", &spec->body.final_norm);
    if (a->untied || !spec_is_tied(spec))
        list_linear(e, "", "output", spec->lm_head, ORDER_KEPT);
    return DROVER_OK;
}
