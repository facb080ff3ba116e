#include "engine/layers/transformer.h"

tensor *layer_mlp(const layer_pass *p, const mlp_block *block, tensor *x, tensor *residual,
                  const token_set *set) {
    bool gated = block->gate || block->gate_up;
    const ops_linear_args parts[] = {{block->gate_up ? block->gate_up : block->up, set->dropout_keys,
                                      gated ? OPS_IDENTITY : block->activation, NULL},
                                     {block->gate, .row_keys = set->dropout_keys}};
    tensor *made[2]; /* up, [set, inner], and the gate; or the two as one, with the gate first */
    ops_linears(p->ctx, x, parts, block->gate ? 2 : 1, made);
    tensor *wide = made[0];
    size_t half = wide->cols / 2;
    if (block->gate_up)
        wide = ops_gate(p->ctx, tensor_columns(p->ctx, wide, 0, half),
                        tensor_columns(p->ctx, wide, half, half), block->activation);
    else if (block->gate)
        wide = ops_gate(p->ctx, made[1], wide, block->activation);
    return layer_linear(p, block->down, wide, residual, set);
}
