/* Llama 2 and 3, TinyLlama and SmolLM2. */
#include "engine/models/families/llama.h"

#include <math.h>

static attention_block read_heads(spec_builder *b, const llama_options *options) {
    uint32_t heads = spec_size(b, "num_attention_heads", 0, SPEC_MAX_HEADS);
    bool usual = options->kv_heads && !json_object_get(b->config, "num_key_value_heads");
    uint32_t kv_heads =
        spec_size(b, "num_key_value_heads", usual ? options->kv_heads : heads, SPEC_MAX_HEADS);
    if (heads % kv_heads != 0)
        spec_refuse(b, "num_key_value_heads (%u) does not divide num_attention_heads (%u)", kv_heads, heads);
    uint32_t size = options->head_size ? options->head_size : b->spec->info.hidden_size / heads;
    size = spec_size(b, "head_dim", size, SPEC_MAX_HEAD_SIZE);
    return (attention_block){.heads = heads,
                             .kv_heads = kv_heads,
                             .head_size = size,
                             .scale = (float)(1 / sqrt(size)),
                             .rope = LAYER_ROPE};
}

static void add_attention(spec_builder *b, attention_block *self, const llama_options *options) {
    uint32_t hidden = b->spec->info.hidden_size;
    uint32_t q_width = self->heads * self->head_size, kv_width = self->kv_heads * self->head_size;
    self->norm = spec_add_norm(b, "input_layernorm", hidden);
    if (options->fused) {
        self->qkv =
            spec_add_linear(b, "self_attn.qkv_proj", hidden, q_width + 2 * kv_width, options->qkv_bias);
    } else {
        self->q = spec_add_linear(b, "self_attn.q_proj", hidden, q_width, options->qkv_bias);
        self->k = spec_add_linear(b, "self_attn.k_proj", hidden, kv_width, options->qkv_bias);
        self->v = spec_add_linear(b, "self_attn.v_proj", hidden, kv_width, options->qkv_bias);
    }
    self->out = spec_add_linear(b, "self_attn.o_proj", q_width, hidden, options->out_bias);
    if (options->qk_norm) {
        self->q_norm = spec_add_norm(b, "self_attn.q_norm", self->head_size);
        self->k_norm = spec_add_norm(b, "self_attn.k_norm", self->head_size);
    }
}

static void add_mlp(spec_builder *b, mlp_block *mlp, uint32_t inner, const llama_options *options) {
    uint32_t hidden = b->spec->info.hidden_size;
    mlp->norm = spec_add_norm(b, options->mlp_norm ? options->mlp_norm : "post_attention_layernorm", hidden);
    if (options->fused) {
        mlp->gate_up = spec_add_linear(b, "mlp.gate_up_proj", hidden, 2 * inner, options->mlp_bias);
    } else {
        mlp->gate = spec_add_linear(b, "mlp.gate_proj", hidden, inner, options->mlp_bias);
        mlp->up = spec_add_linear(b, "mlp.up_proj", hidden, inner, options->mlp_bias);
    }
    mlp->down = spec_add_linear(b, "mlp.down_proj", inner, hidden, options->mlp_bias);
}

void llama_build(spec_builder *b, const llama_options *options) {
    static const char *const default_targets[] = {"q_proj", "v_proj", NULL};
    model_spec *spec = b->spec;
    spec_stack *body = &spec->body;
    spec->info.kind = DROVER_MODEL_DECODER;
    spec->info.hidden_size = spec_size(b, "hidden_size", 0, SPEC_MAX_SIZE);
    spec->info.vocab_size = spec_size(b, "vocab_size", 0, SPEC_MAX_SIZE);
    spec->info.max_positions = spec_size(b, "max_position_embeddings", options->positions, SPEC_MAX_SIZE);
    spec->default_targets = default_targets;
    spec->layer = layer_pre_norm;
    spec_padding(b, options->padding - 1);
    b->norm.epsilon = (float)spec_positive(b, b->config, "rms_norm_eps", options->epsilon);
    if (b->activation == OPS_IDENTITY)
        b->activation = spec_activation(b, "hidden_act", "silu");
    body->causal = true;

    bool tied = spec_flag(b, "tie_word_embeddings", options->tied);
    uint32_t inner = spec_size(b, "intermediate_size", 0, SPEC_MAX_SIZE);
    attention_block attention = read_heads(b, options);
    spec->ropes[LAYER_ROPE] = spec_rope(b, attention.head_size, options->rope);
    if (!spec_begin_stack(b, body, spec_size(b, "num_hidden_layers", 0, SPEC_MAX_LAYERS)))
        return;

    spec_enter(b, "model");
    body->tokens = spec_add_tokens(b, "embed_tokens", tied);
    body->final_norm = spec_add_norm(b, "norm", spec->info.hidden_size);
    for (uint32_t i = 0; i < body->layer_count; i++) {
        spec_enter_layer(b, "model.layers", i);
        body->layers[i].self = attention;
        add_attention(b, &body->layers[i].self, options);
        add_mlp(b, &body->layers[i].mlp, inner, options);
    }
    spec_add_lm_head(b, tied);
    spec_add_classifier(b, NULL, OPS_IDENTITY, "score");
}

void spec_llama(spec_builder *b) {
    llama_options options = {.positions = 2048, .epsilon = 1e-6, .rope = {"rope_theta", .theta = 1e4}};
    options.qkv_bias = options.out_bias = spec_flag(b, "attention_bias", false);
    options.mlp_bias = spec_flag(b, "mlp_bias", false);
    spec_refuse_flag(b, "use_sliding_window");
    llama_build(b, &options);
    for (uint32_t i = 0; i < b->spec->body.layer_count; i++)
        spec_layer_window(b, i, false, 0); /* which refuses any layer that slides */
}
