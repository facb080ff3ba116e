/* Qwen2, with biases on q, k and v, and Qwen3, with norms on q and k. The upper layers may have a window. */
#include "engine/models/families/llama.h"

#include <string.h>

void spec_qwen(spec_builder *b) {
    bool qwen3 = strcmp(b->spec->info.family, "qwen3") == 0;
    llama_options options = {.positions = 32768,
                             .head_size = qwen3 ? 128 : 0,
                             .epsilon = 1e-6,
                             .rope = {"rope_theta", .theta = 1e4},
                             .qk_norm = qwen3};
    options.out_bias = qwen3 && spec_flag(b, "attention_bias", false);
    options.qkv_bias = !qwen3 || options.out_bias;
    llama_build(b, &options);

    uint32_t window = spec_flag(b, "use_sliding_window", false) ? spec_window(b, 4096) : 0;
    json_int_t full_layers = window ? spec_integer(b, "max_window_layers", 28) : 0;
    for (uint32_t i = 0; i < b->spec->body.layer_count; i++)
        b->spec->body.layers[i].self.window = spec_layer_window(b, i, i >= full_layers, window);
}
