/* The two usual layers. In inference, step_keep lets the MLP reuse the attention's memory. */
#include "engine/layers/transformer.h"

tensor *layer_pre_norm(const layer_pass *p, const transformer_layer *layer, tensor *x, const token_set *set) {
    x = layer_self_attention(p, &layer->self, ops_norm(p->ctx, x, &layer->self.norm), x, set);
    x = step_keep(p->ctx, p->mark, x);
    return layer_mlp(p, &layer->mlp, ops_norm(p->ctx, x, &layer->mlp.norm), x, set);
}

tensor *layer_post_norm(const layer_pass *p, const transformer_layer *layer, tensor *x,
                        const token_set *set) {
    x = ops_norm(p->ctx, layer_self_attention(p, &layer->self, x, x, set), &layer->self.norm);
    if (layer->cross.out)
        x = ops_norm(p->ctx, layer_cross_attention(p, &layer->cross, x, set), &layer->cross.norm);
    x = step_keep(p->ctx, p->mark, x);
    return ops_norm(p->ctx, layer_mlp(p, &layer->mlp, x, x, set), &layer->mlp.norm);
}
