/* Llama, with SmolLM2, and Qwen2 and Qwen3, which differ from it in biases and two norms. */
#include "engine/models/builder/builder.h"

#include "engine/kernels/portable_math.h"

#include <math.h>
#include <string.h>

typedef struct {
    uint32_t inner;
    bool qkv_bias, out_bias, mlp_bias, qk_norm;
} layer_options;

/* ---- RoPE ---- */

/* Llama 3 slows the long waves by `factor`, keeps the short ones, and blends those between. */
static double llama3_frequency(spec_builder *b, const json_t *rope, double frequency) {
    double factor = spec_positive(b, rope, "factor", 0);
    double low = spec_positive(b, rope, "low_freq_factor", 0);
    double high = spec_positive(b, rope, "high_freq_factor", 0);
    double length = spec_positive(b, rope, "original_max_position_embeddings", b->spec->info.max_positions);
    double turns = length * frequency / (2 * PORTABLE_PI);
    if (turns <= low)
        return frequency / factor;
    if (turns >= high)
        return frequency;
    double kept = (turns - low) / (high - low);
    return (1 - kept) * frequency / factor + kept * frequency;
}

static bool is_given(const json_t *value) {
    return value && !json_is_null(value);
}

static void check_rope_form(spec_builder *b, const char *key) {
    const json_t *rope = json_object_get(b->config, key), *type = json_object_get(rope, "rope_type");
    type = type ? type : json_object_get(rope, "type");
    if ((is_given(rope) && !json_is_object(rope)) || (is_given(type) && !json_is_string(type)))
        spec_refuse(b, "%s must be an object, with the RoPE type as a string", key);
}

/* transformers 4 writes rope_theta and rope_scaling, and 5 rope_parameters. */
static const float *rope_frequencies(spec_builder *b, uint32_t head_size) {
    check_rope_form(b, "rope_scaling");
    check_rope_form(b, "rope_parameters");
    const json_t *rope = json_object_get(b->config, "rope_scaling");
    if (json_object_size(rope) == 0)
        rope = json_object_get(b->config, "rope_parameters");
    double theta = spec_positive(b, rope, "rope_theta", spec_positive(b, b->config, "rope_theta", 10000));
    const char *type = json_get_text(rope, "rope_type", json_get_text(rope, "type", "default"));
    bool llama3 = strcmp(type, "llama3") == 0, linear = strcmp(type, "linear") == 0;
    if (!llama3 && !linear && strcmp(type, "default") != 0)
        spec_refuse(b, "the RoPE type \"%s\" is not supported; default, linear and llama3 are", type);
    const char *share = "partial_rotary_factor";
    if (spec_positive(b, rope, share, spec_positive(b, b->config, share, 1)) != 1)
        spec_refuse(b, "%s is not supported", share);
    if (head_size % 2 != 0)
        spec_refuse(b, "RoPE needs heads of even size, not %u", head_size);
    spec_refuse_flag(b, "rope_interleaved");

    float *frequencies = ARENA_NEW(&b->spec->memory, float, head_size / 2);
    for (uint32_t i = 0; frequencies && i < head_size / 2; i++) {
        double frequency = portable_pow(theta, -2.0 * i / head_size);
        if (llama3)
            frequency = llama3_frequency(b, rope, frequency);
        else if (linear)
            frequency /= spec_positive(b, rope, "factor", 0);
        frequencies[i] = (float)frequency;
    }
    return frequencies;
}

/* ---- Layers ---- */

static attention_block read_heads(spec_builder *b, uint32_t usual_head_size) {
    uint32_t heads = spec_size(b, "num_attention_heads", 0, SPEC_MAX_HEADS);
    uint32_t kv_heads = spec_size(b, "num_key_value_heads", heads, SPEC_MAX_HEADS);
    if (heads % kv_heads != 0)
        spec_refuse(b, "num_key_value_heads (%u) does not divide num_attention_heads (%u)", kv_heads, heads);
    if (usual_head_size == 0)
        usual_head_size = b->spec->info.hidden_size / heads;
    uint32_t head_size = spec_size(b, "head_dim", usual_head_size, SPEC_MAX_HEAD_SIZE);
    return (attention_block){
        .heads = heads, .kv_heads = kv_heads, .head_size = head_size, .scale = (float)(1 / sqrt(head_size))};
}

static void refuse_sliding_windows(spec_builder *b) {
    const json_t *types = json_object_get(b->config, "layer_types");
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        if (!type || strcmp(type, "full_attention") != 0)
            spec_refuse(b, "layer_types: \"%s\" is not supported", type ? type : "");
    }
    spec_refuse_flag(b, "use_sliding_window");
}

static void add_layer(spec_builder *b, transformer_layer *layer, const layer_options *options) {
    uint32_t hidden = b->spec->info.hidden_size;
    attention_block *self = &layer->self;
    uint32_t q_width = self->heads * self->head_size, kv_width = self->kv_heads * self->head_size;
    self->norm = spec_add_norm(b, "input_layernorm", hidden);
    self->q = spec_add_linear(b, "self_attn.q_proj", hidden, q_width, options->qkv_bias);
    self->k = spec_add_linear(b, "self_attn.k_proj", hidden, kv_width, options->qkv_bias);
    self->v = spec_add_linear(b, "self_attn.v_proj", hidden, kv_width, options->qkv_bias);
    self->out = spec_add_linear(b, "self_attn.o_proj", q_width, hidden, options->out_bias);
    if (options->qk_norm) {
        self->q_norm = spec_add_norm(b, "self_attn.q_norm", self->head_size);
        self->k_norm = spec_add_norm(b, "self_attn.k_norm", self->head_size);
    }
    layer->mlp.norm = spec_add_norm(b, "post_attention_layernorm", hidden);
    layer->mlp.gate = spec_add_linear(b, "mlp.gate_proj", hidden, options->inner, options->mlp_bias);
    layer->mlp.up = spec_add_linear(b, "mlp.up_proj", hidden, options->inner, options->mlp_bias);
    layer->mlp.down = spec_add_linear(b, "mlp.down_proj", options->inner, hidden, options->mlp_bias);
}

void spec_llama(spec_builder *b) {
    static const char *const default_targets[] = {"q_proj", "v_proj", NULL};
    model_spec *spec = b->spec;
    spec_stack *body = &spec->body;
    bool qwen2 = strcmp(spec->info.family, "qwen2") == 0, qwen3 = strcmp(spec->info.family, "qwen3") == 0;
    bool llama = !qwen2 && !qwen3;
    spec->info.kind = DROVER_MODEL_DECODER;
    spec->info.hidden_size = spec_size(b, "hidden_size", 0, SPEC_MAX_SIZE);
    spec->info.vocab_size = spec_size(b, "vocab_size", 0, SPEC_MAX_SIZE);
    spec->info.max_positions = spec_size(b, "max_position_embeddings", llama ? 2048 : 32768, SPEC_MAX_SIZE);
    spec->default_targets = default_targets;
    spec->layer = layer_pre_norm;
    spec_padding(b, -1);
    b->norm.epsilon = (float)spec_positive(b, b->config, "rms_norm_eps", 1e-6);
    b->activation = spec_activation(b, "hidden_act", "silu");
    body->causal = true;

    bool tied = spec_flag(b, "tie_word_embeddings", false);
    bool attention_bias = !qwen2 && spec_flag(b, "attention_bias", false);
    layer_options options = {
        .qkv_bias = qwen2 || attention_bias, .out_bias = attention_bias, .qk_norm = qwen3};
    options.mlp_bias = llama && spec_flag(b, "mlp_bias", false);
    options.inner = spec_size(b, "intermediate_size", 0, SPEC_MAX_SIZE);
    attention_block attention = read_heads(b, qwen3 ? 128 : 0);
    spec->rope_frequencies = rope_frequencies(b, attention.head_size);
    refuse_sliding_windows(b);
    if (!spec_begin_stack(b, body, spec_size(b, "num_hidden_layers", 0, SPEC_MAX_LAYERS)))
        return;

    spec_enter(b, "model");
    body->tokens = spec_add_tokens(b, "embed_tokens", tied);
    body->final_norm = spec_add_norm(b, "norm", spec->info.hidden_size);
    for (uint32_t i = 0; i < body->layer_count; i++) {
        spec_enter_layer(b, "model.layers", i);
        body->layers[i].self = attention;
        add_layer(b, &body->layers[i], &options);
    }
    spec_add_lm_head(b, tied);
    spec_add_classifier(b, NULL, OPS_IDENTITY, "score");
}
