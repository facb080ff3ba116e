/* GPT-NeoX and Pythia. RoPE turns a part of each head, and both blocks usually read the layer's input. */
#include "engine/models/builder/builder.h"

/* x += attention(norm(x)) + mlp(norm(x)). */
static tensor *run_parallel(const layer_pass *p, const transformer_layer *layer, tensor *x,
                            const token_set *set) {
    tensor *sum = layer_self_attention(p, &layer->self, ops_norm(p->ctx, x, &layer->self.norm), x, set);
    return layer_mlp(p, &layer->mlp, ops_norm(p->ctx, layer_narrow(p, x, set), &layer->mlp.norm), sum, set);
}

static void add_layer(spec_builder *b, transformer_layer *layer) {
    uint32_t hidden = b->spec->info.hidden_size, inner = spec_size(b, "intermediate_size", 0, SPEC_MAX_SIZE);
    bool bias = spec_flag(b, "attention_bias", true);
    layer->self.norm = spec_add_norm(b, "input_layernorm", hidden);
    layer->self.qkv = spec_add_linear(b, "attention.query_key_value", hidden, 3 * hidden, bias);
    layer->self.out = spec_add_linear(b, "attention.dense", hidden, hidden, bias);
    layer->mlp.norm = spec_add_norm(b, "post_attention_layernorm", hidden);
    layer->mlp.up = spec_add_linear(b, "mlp.dense_h_to_4h", hidden, inner, true);
    layer->mlp.down = spec_add_linear(b, "mlp.dense_4h_to_h", inner, hidden, true);
}

void spec_gpt_neox(spec_builder *b) {
    static const char *const default_targets[] = {"query_key_value", NULL};
    model_spec *spec = b->spec;
    spec_stack *body = &spec->body;
    spec->info.kind = DROVER_MODEL_DECODER;
    spec->info.hidden_size = spec_size(b, "hidden_size", 0, SPEC_MAX_SIZE);
    spec->info.vocab_size = spec_size(b, "vocab_size", 0, SPEC_MAX_SIZE);
    spec->info.max_positions = spec_size(b, "max_position_embeddings", 2048, SPEC_MAX_SIZE);
    spec->default_targets = default_targets;
    spec->layer = spec_flag(b, "use_parallel_residual", true) ? run_parallel : layer_pre_norm;
    b->norm =
        (norm_layer){.epsilon = (float)spec_positive(b, b->config, "layer_norm_eps", 1e-5), .centre = true};
    b->activation = spec_activation(b, "hidden_act", "gelu");
    body->causal = true;

    bool tied = spec_flag(b, "tie_word_embeddings", false);
    attention_block attention = spec_even_heads(b, "num_attention_heads", 64);
    attention.interleaved = attention.unbiased_keys = true;
    attention.rope = LAYER_ROPE;
    spec_refuse_head_dim(b, attention.head_size);
    spec->ropes[LAYER_ROPE] =
        spec_rope(b, attention.head_size, (rope_keys){"rotary_emb_base", 1e4, "rotary_pct", .share = 0.25});
    if (!spec_begin_stack(b, body, spec_size(b, "num_hidden_layers", 0, SPEC_MAX_LAYERS)))
        return;

    spec_enter(b, "gpt_neox");
    body->tokens = spec_add_tokens(b, "embed_in", tied);
    body->final_norm = spec_add_norm(b, "final_layer_norm", spec->info.hidden_size);
    for (uint32_t i = 0; i < body->layer_count; i++) {
        spec_enter_layer(b, "gpt_neox.layers", i);
        body->layers[i].self = attention;
        add_layer(b, &body->layers[i]);
    }
    b->short_sums = true; /* Pythia's logits all lie near 1,000 */
    spec_add_lm_head(b, tied);
    spec_add_classifier(b, NULL, OPS_IDENTITY, "score");
}
