/* The blocks that a transformer's layer is composed of. They point at parameters, and own nothing.
 *
 * Tensors are [tokens, channels]. A layer is given every token of the batch, and returns those of `set`: all
 * of them, but in the last layer only those that are read. Keys and values are made for every token.
 */
#ifndef DROVER_ENGINE_LAYERS_TRANSFORMER_H
#define DROVER_ENGINE_LAYERS_TRANSFORMER_H

#include "engine/ops/ops.h"

/* Some of a batch's tokens. */
typedef struct {
    const uint32_t *tokens; /* rising; NULL for all */
    size_t count;
    const uint32_t *positions;
    const uint64_t *dropout_keys;
    const ops_sequence *sequences;
} token_set;

/* A model has up to two RoPE tables: its layers with a window may have their own. */
typedef enum { LAYER_NO_ROPE, LAYER_ROPE, LAYER_LOCAL_ROPE, LAYER_ROPES } layer_rope;

/* What the layers of one forward pass share. */
typedef struct {
    drover_context *ctx;
    step_mark mark; /* step_keep may free all that came after it */
    token_set all;
    size_t sequence_count;
    bool causal;
    tensor *angles[LAYER_ROPES];
    /* DeBERTa: the embeddings of the buckets from first_bucket on, and the bucket of each distance. */
    tensor *relative;
    token_set relative_set;
    const uint32_t *buckets;
    uint32_t first_bucket;
    tensor *encoded;        /* what cross-attention reads */
    const ops_cache *cache; /* this layer's, or NULL; token i goes to cache_rows[i] */
    const uint32_t *cache_rows;
} layer_pass;

typedef struct {
    norm_layer norm;         /* the layer applies it, before or after */
    const linear_layer *qkv; /* or else the next three */
    const linear_layer *q, *k, *v, *out;
    norm_layer q_norm, k_norm; /* over each head */
    uint32_t heads, kv_heads, head_size;
    float scale;
    bool interleaved;   /* `qkv` gives q, k and v of one head, then those of the next */
    bool unbiased_keys; /* of such a projection: see without_key_bias */
    layer_rope rope;
    uint32_t window;     /* as in ops_attention_args */
    norm_layer out_norm; /* of the block's result, where the family has one */
} attention_block;

typedef struct {
    norm_layer norm;             /* likewise */
    const linear_layer *gate_up; /* or else the next two */
    const linear_layer *gate, *up, *down;
    ops_activation activation;
    norm_layer out_norm;
} mlp_block;

typedef struct {
    attention_block self, cross;
    mlp_block mlp;
} transformer_layer;

/* How a family composes its blocks. */
typedef tensor *layer_fn(const layer_pass *p, const transformer_layer *layer, tensor *x,
                         const token_set *set);

/* x += attention(norm(x)); x += mlp(norm(x)). GPT-2 and most decoders since. */
layer_fn layer_pre_norm;
/* x = norm(x + attention(x)), then the same of any cross-attention, and of the MLP. BERT and BART. */
layer_fn layer_post_norm;

/* The rows of `x`, which has every token, that are in `set`. */
static inline tensor *layer_narrow(const layer_pass *p, tensor *x, const token_set *set) {
    return set->tokens ? ops_select_rows(p->ctx, x, set->tokens, set->count) : x;
}

/* linear(x) + residual. Both have the tokens of `set`, and the residual may be NULL. */
static inline tensor *layer_linear(const layer_pass *p, const linear_layer *linear, tensor *x,
                                   tensor *residual, const token_set *set) {
    return ops_linear(p->ctx, x, &(ops_linear_args){linear, set->dropout_keys, OPS_IDENTITY, residual});
}

/* out(softmax(scale q k') v) + residual. `x` and the residual, which may be NULL, have every token. */
tensor *layer_self_attention(const layer_pass *p, const attention_block *block, tensor *x, tensor *residual,
                             const token_set *set);
/* x + the same, with keys and values from the encoder. `x` has the tokens of `set`. */
tensor *layer_cross_attention(const layer_pass *p, const attention_block *block, tensor *x,
                              const token_set *set);
/* down(activation(gate(x)) * up(x)) + residual; without a gate, down(activation(up(x))) + residual. */
tensor *layer_mlp(const layer_pass *p, const mlp_block *block, tensor *x, tensor *residual,
                  const token_set *set);

#endif
