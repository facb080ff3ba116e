/* Llama's layer, which several families vary: RMSNorm before each block, grouped queries, RoPE and a gated
 * MLP. */
#ifndef DROVER_ENGINE_MODELS_FAMILIES_LLAMA_H
#define DROVER_ENGINE_MODELS_FAMILIES_LLAMA_H

#include "engine/models/builder/builder.h"

typedef struct {
    /* What the config's keys default to. A head size of 0 divides the hidden size; 0 KV heads are all heads.
     */
    uint32_t positions, head_size, kv_heads;
    double epsilon;
    bool tied;
    int32_t padding; /* 1 + pad_token_id, or 0 for none */
    rope_keys rope;

    bool qkv_bias, out_bias, mlp_bias;
    bool qk_norm;         /* over each head */
    bool fused;           /* qkv_proj and gate_up_proj */
    const char *mlp_norm; /* its name, if it is not Llama's */
} llama_options;

/* Builds the whole model. The family may then adjust spec->body.layers. b->activation is SiLU unless it is
 * set. */
void llama_build(spec_builder *b, const llama_options *options);

#endif
