#include "engine/layers/transformer.h"

tensor *layer_mlp(const layer_pass *p, const mlp_block *block, tensor *x, tensor *residual,
                  const token_set *set) {
    ops_linear_args up = {block->up, set->dropout_keys, block->gate ? OPS_IDENTITY : block->activation, NULL};
    tensor *wide = ops_linear(p->ctx, x, &up); /* [set, inner] */
    if (block->gate)
        wide = ops_gate(p->ctx, layer_linear(p, block->gate, x, NULL, set), wide, block->activation);
    return layer_linear(p, block->down, wide, residual, set);
}
