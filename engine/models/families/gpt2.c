/* GPT-2, and DialoGPT and DistilGPT2, which are the same model. */
#include "engine/models/builder/builder.h"

static void add_layer(spec_builder *b, transformer_layer *layer, uint32_t inner) {
    uint32_t hidden = b->spec->info.hidden_size;
    layer->self.norm = spec_add_norm(b, "ln_1", hidden);
    layer->self.qkv = spec_add_linear(b, "attn.c_attn", hidden, 3 * hidden, true);
    layer->self.out = spec_add_linear(b, "attn.c_proj", hidden, hidden, true);
    layer->mlp.norm = spec_add_norm(b, "ln_2", hidden);
    layer->mlp.up = spec_add_linear(b, "mlp.c_fc", hidden, inner, true);
    layer->mlp.down = spec_add_linear(b, "mlp.c_proj", inner, hidden, true);
}

/* transformers also takes four of GPT-2's keys by the names that other families use, and those win. */
static const char *either_key(const spec_builder *b, const char *own, const char *usual) {
    return json_object_get(b->config, usual) ? usual : own;
}

void spec_gpt2(spec_builder *b) {
    static const char *const default_targets[] = {"c_attn", NULL};
    model_spec *spec = b->spec;
    spec_stack *body = &spec->body;
    spec->info.kind = DROVER_MODEL_DECODER;
    spec->info.hidden_size = spec_size(b, either_key(b, "n_embd", "hidden_size"), 768, SPEC_MAX_SIZE);
    spec->info.vocab_size = spec_size(b, "vocab_size", 50257, SPEC_MAX_SIZE);
    spec->info.max_positions =
        spec_size(b, either_key(b, "n_positions", "max_position_embeddings"), 1024, SPEC_MAX_SIZE);
    spec->default_targets = default_targets;
    spec->layer = layer_pre_norm;
    b->norm = (norm_layer){.epsilon = (float)spec_positive(b, b->config, "layer_norm_epsilon", 1e-5),
                           .centre = true};
    b->activation = spec_activation(b, "activation_function", "gelu_new");
    b->conv1d = true;
    body->causal = true;

    uint32_t inner = spec_size(b, "n_inner", 4 * spec->info.hidden_size, SPEC_MAX_SIZE);
    bool tied = spec_flag(b, "tie_word_embeddings", true);
    bool scale_by_layer = spec_flag(b, "scale_attn_by_inverse_layer_idx", false);
    attention_block attention = spec_even_heads(b, either_key(b, "n_head", "num_attention_heads"), 12);
    if (!spec_flag(b, "scale_attn_weights", true))
        attention.scale = 1;
    if (!spec_begin_stack(b, body,
                          spec_size(b, either_key(b, "n_layer", "num_hidden_layers"), 12, SPEC_MAX_LAYERS)))
        return;

    spec_enter(b, "transformer");
    body->tokens = spec_add_tokens(b, "wte", tied);
    body->positions = spec_add_table(b, "wpe", spec->info.max_positions, PACKED_TABLE);
    body->final_norm = spec_add_norm(b, "ln_f", spec->info.hidden_size);
    for (uint32_t i = 0; i < body->layer_count; i++) {
        spec_enter_layer(b, "transformer.h", i);
        body->layers[i].self = attention;
        if (scale_by_layer)
            body->layers[i].self.scale /= (float)(i + 1);
        add_layer(b, &body->layers[i], inner);
    }
    spec_add_lm_head(b, tied);
    spec_add_classifier(b, NULL, OPS_IDENTITY, "score");
}
