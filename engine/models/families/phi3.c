/* Phi-3, Phi-3.5-mini and Phi-4-mini: Llama with fused projections, and RoPE that may be partial or long. */
#include "engine/models/families/llama.h"

void spec_phi3(spec_builder *b) {
    /* PEFT has no default for this family; this holds what Llama's are. */
    static const char *const default_targets[] = {"qkv_proj", NULL};
    rope_keys rope = {"rope_theta", 1e4, "partial_rotary_factor", 1, .phi3 = true};
    llama_build(b,
                &(llama_options){
                    .positions = 4096, .epsilon = 1e-5, .padding = 1 + 32000, .rope = rope, .fused = true});
    b->spec->default_targets = default_targets;
    for (uint32_t i = 0; i < b->spec->body.layer_count; i++)
        b->spec->body.layers[i].self.window = spec_window(b, 0);
}
