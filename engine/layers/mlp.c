#include "engine/layers/transformer.h"

tensor *layer_mlp(const layer_pass *p, const mlp_block *block, tensor *x, tensor *residual,
                  const token_set *set) {
    bool gated = block->gate || block->gate_up;
    ops_linear_args up = {block->gate_up ? block->gate_up : block->up, set->dropout_keys,
                          gated ? OPS_IDENTITY : block->activation, NULL};
    tensor *wide = ops_linear(p->ctx, x, &up); /* [set, inner], or twice that with the gate first */
    size_t half = wide->cols / 2;
    if (block->gate_up)
        wide = ops_gate(p->ctx, tensor_columns(p->ctx, wide, 0, half),
                        tensor_columns(p->ctx, wide, half, half), block->activation);
    else if (block->gate)
        wide = ops_gate(p->ctx, layer_linear(p, block->gate, x, NULL, set), wide, block->activation);
    return layer_linear(p, block->down, wide, residual, set);
}
