/* BART as a classifier: the decoder reads the same row as the encoder, and the head its last EOS. */
#include "engine/models/builder/builder.h"

#include <math.h>
#include <stdio.h>

enum { POSITION_OFFSET = 2 };

typedef struct {
    char text[64];
} joined_name;

static const char *join(joined_name *name, const char *first, const char *second) {
    snprintf(name->text, sizeof name->text, "%s%s", first, second);
    return name->text;
}

static attention_block add_attention(spec_builder *b, const char *block, attention_block attention) {
    uint32_t hidden = b->spec->info.hidden_size;
    joined_name name;
    attention.q = spec_add_linear(b, join(&name, block, ".q_proj"), hidden, hidden, true);
    attention.k = spec_add_linear(b, join(&name, block, ".k_proj"), hidden, hidden, true);
    attention.v = spec_add_linear(b, join(&name, block, ".v_proj"), hidden, hidden, true);
    attention.out = spec_add_linear(b, join(&name, block, ".out_proj"), hidden, hidden, true);
    attention.norm = spec_add_norm(b, join(&name, block, "_layer_norm"), hidden);
    return attention;
}

/* `side` is "encoder" or "decoder". */
static void add_stack(spec_builder *b, spec_stack *stack, const char *side) {
    const drover_model_info *info = &b->spec->info;
    joined_name key, path, layers;
    uint32_t inner = spec_size(b, join(&key, side, "_ffn_dim"), 4096, SPEC_MAX_SIZE);
    attention_block attention = spec_even_heads(b, join(&key, side, "_attention_heads"), 16);
    if (!spec_begin_stack(b, stack, spec_size(b, join(&key, side, "_layers"), 12, SPEC_MAX_LAYERS)))
        return;
    spec_enter(b, join(&path, "model.", side));
    stack->position_offset = POSITION_OFFSET;
    stack->positions =
        spec_add_table(b, "embed_positions", info->max_positions + POSITION_OFFSET, PACKED_TABLE);
    stack->embedding_norm = spec_add_norm(b, "layernorm_embedding", info->hidden_size);
    for (uint32_t i = 0; i < stack->layer_count; i++) {
        transformer_layer *layer = &stack->layers[i];
        spec_enter_layer(b, join(&layers, path.text, ".layers"), i);
        layer->self = add_attention(b, "self_attn", attention);
        if (stack->causal)
            layer->cross = add_attention(b, "encoder_attn", attention);
        layer->mlp.up = spec_add_linear(b, "fc1", info->hidden_size, inner, true);
        layer->mlp.down = spec_add_linear(b, "fc2", inner, info->hidden_size, true);
        layer->mlp.norm = spec_add_norm(b, "final_layer_norm", info->hidden_size);
    }
}

/* One matrix has three names, and a checkpoint may hold any of them. */
static const parameter *add_shared_tokens(spec_builder *b) {
    spec_enter(b, "model");
    const char *name = "shared";
    if (!spec_has(b, name) && spec_has(b, "encoder.embed_tokens"))
        name = "encoder.embed_tokens";
    else if (!spec_has(b, name) && spec_has(b, "decoder.embed_tokens"))
        name = "decoder.embed_tokens";
    return spec_add_table(b, name, b->spec->info.vocab_size, PACKED_HEAD);
}

void spec_bart(spec_builder *b) {
    static const char *const default_targets[] = {"q_proj", "v_proj", NULL};
    model_spec *spec = b->spec;
    spec->info.kind = DROVER_MODEL_ENCODER_DECODER;
    spec->info.hidden_size = spec_size(b, "d_model", 1024, SPEC_MAX_SIZE);
    spec->info.vocab_size = spec_size(b, "vocab_size", 50265, SPEC_MAX_SIZE);
    spec->info.max_positions = spec_size(b, "max_position_embeddings", 1024, SPEC_MAX_SIZE);
    spec->default_targets = default_targets;
    spec->layer = layer_post_norm;
    b->norm = (norm_layer){.epsilon = 1e-5F, .centre = true};
    b->activation = spec_activation(b, "activation_function", "gelu");
    spec->decoder_start_token = spec_token(b, "decoder_start_token_id", 2);
    spec->pooled_token = spec_token(b, "eos_token_id", 2);
    if (spec_flag(b, "scale_embedding", false))
        spec->embedding_scale = (float)sqrt(spec->info.hidden_size);
    if (!spec_flag(b, "tie_word_embeddings", true))
        spec_refuse(b, "BART with tie_word_embeddings: false is not supported");

    spec->encoder.tokens = spec->body.tokens = add_shared_tokens(b);
    spec->body.causal = true;
    add_stack(b, &spec->encoder, "encoder");
    add_stack(b, &spec->body, "decoder");
    spec_add_classifier(b, "classification_head.dense", OPS_TANH, "classification_head.out_proj");
}
