/* SmolLM3: Llama, in which every fourth layer has no positions at all. Those layers may have a window. */
#include "engine/models/families/llama.h"

/* Despite its name, no_rope_layers has a 1 for each layer that has RoPE. */
static bool has_rope(spec_builder *b, uint32_t layer) {
    if (!spec_is_given(b->config, "no_rope_layers"))
        return (layer + 1) % spec_size(b, "no_rope_layer_interval", 4, SPEC_MAX_SIZE) != 0;
    const json_t *entry = json_array_get(json_object_get(b->config, "no_rope_layers"), layer);
    if (!json_is_integer(entry))
        spec_refuse(b, "no_rope_layers must have a 0 or a 1 for each layer");
    return json_integer_value(entry) != 0;
}

void spec_smollm3(spec_builder *b) {
    llama_options options = {.positions = 32768,
                             .kv_heads = 4,
                             .epsilon = 1e-6,
                             .tied = true,
                             .padding = 1 + 128004,
                             .rope = {"rope_theta", .theta = 2e6}};
    options.qkv_bias = options.out_bias = spec_flag(b, "attention_bias", false);
    options.mlp_bias = spec_flag(b, "mlp_bias", false);
    llama_build(b, &options);

    bool slides = spec_flag(b, "use_sliding_window", false);
    for (uint32_t i = 0; i < b->spec->body.layer_count; i++) {
        attention_block *self = &b->spec->body.layers[i].self;
        self->rope = has_rope(b, i) ? LAYER_ROPE : LAYER_NO_ROPE;
        self->window = spec_layer_window(b, i, slides && !self->rope, spec_window(b, 0));
    }
}
