/* Gemma 3's text models. Each block has a norm on both sides, and five layers in six have a window and a RoPE
 * of their own. */
#include "engine/models/families/llama.h"

#include <math.h>

/* x += norm(attention(norm(x))); x += norm(mlp(norm(x))). */
static tensor *run_layer(const layer_pass *p, const transformer_layer *layer, tensor *x,
                         const token_set *set) {
    drover_context *ctx = p->ctx;
    tensor *mixed = layer_self_attention(p, &layer->self, ops_norm(ctx, x, &layer->self.norm), NULL, set);
    mixed = ops_norm(ctx, mixed, &layer->self.out_norm);
    x = step_keep(ctx, p->mark, ops_add(ctx, layer_narrow(p, x, set), mixed));
    tensor *fed = layer_mlp(p, &layer->mlp, ops_norm(ctx, x, &layer->mlp.norm), NULL, set);
    return ops_add(ctx, x, ops_norm(ctx, fed, &layer->mlp.out_norm));
}

void spec_gemma3(spec_builder *b) {
    model_spec *spec = b->spec;
    spec_refuse_set(b, "final_logit_softcapping");
    spec_refuse_set(b, "attn_logit_softcapping");
    spec_refuse_flag(b, "use_bidirectional_attention");
    llama_options options = {.positions = 131072,
                             .head_size = 256,
                             .kv_heads = 4,
                             .epsilon = 1e-6,
                             .tied = true,
                             .padding = 1 + 0,
                             .rope = {"rope_theta", 1e6, .layer_type = "full_attention"},
                             .qk_norm = true,
                             .mlp_norm = "pre_feedforward_layernorm"};
    options.qkv_bias = options.out_bias = spec_flag(b, "attention_bias", false);
    b->norm.from_one = true;
    b->activation = spec_activation(b, "hidden_activation", "gelu_pytorch_tanh");
    llama_build(b, &options);
    spec->layer = run_layer;
    spec->embedding_scale = (float)sqrt(spec->info.hidden_size);

    rope_keys local = {"rope_local_base_freq", 1e4, .layer_type = "sliding_attention", .unscaled = true};
    spec->ropes[LAYER_LOCAL_ROPE] = spec_rope(b, spec->ropes[LAYER_ROPE].size, local);
    uint32_t period = spec_size(b, "sliding_window_pattern", 6, SPEC_MAX_SIZE);
    for (uint32_t i = 0; i < spec->body.layer_count; i++) {
        transformer_layer *layer = &spec->body.layers[i];
        layer->self.scale = (float)(1 / sqrt(spec_positive(b, b->config, "query_pre_attn_scalar", 256)));
        layer->self.window = spec_layer_window(b, i, (i + 1) % period != 0,
                                               spec_size(b, "sliding_window", 4096, SPEC_MAX_SIZE));
        layer->self.rope = layer->self.window ? LAYER_LOCAL_ROPE : LAYER_ROPE;
        spec_enter_layer(b, "model.layers", i);
        layer->self.out_norm = spec_add_norm(b, "post_attention_layernorm", spec->info.hidden_size);
        layer->mlp.out_norm = spec_add_norm(b, "post_feedforward_layernorm", spec->info.hidden_size);
    }
}
