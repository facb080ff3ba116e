/* Mistral: Llama with a sliding window, in every layer unless layer_types says otherwise. */
#include "engine/models/families/llama.h"

void spec_mistral(spec_builder *b) {
    llama_build(
        b, &(llama_options){
               .positions = 131072, .kv_heads = 8, .epsilon = 1e-6, .rope = {"rope_theta", .theta = 1e4}});
    for (uint32_t i = 0; i < b->spec->body.layer_count; i++)
        b->spec->body.layers[i].self.window = spec_layer_window(b, i, true, spec_window(b, 4096));
}
