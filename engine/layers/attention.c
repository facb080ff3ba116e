#include "engine/layers/transformer.h"

enum { Q, K, V };

static tensor *attend(const layer_pass *p, const attention_block *block, tensor *const qkv[3],
                      tensor *residual, const token_set *set, bool causal) {
    ops_attention_args args = {block->heads,
                               block->kv_heads,
                               block->scale,
                               set->sequences,
                               p->sequence_count,
                               set->positions,
                               .bidirectional = !causal,
                               .window = block->window,
                               .cache = p->cache,
                               .cache_rows = p->cache_rows};
    if (p->relative) {
        /* score(i, j) = q_i k_j + q_i K(r) + k_j Q(r), where r is the embedding of their distance. */
        tensor *keys = layer_linear(p, block->k, p->relative, NULL, &p->relative_set);
        tensor *queries = layer_linear(p, block->q, p->relative, NULL, &p->relative_set);
        args.by_query = ops_head_products(p->ctx, qkv[Q], keys, block->heads);
        args.by_key = ops_head_products(p->ctx, qkv[K], queries, block->heads);
        args.buckets = p->buckets;
        args.first_bucket = p->first_bucket;
    }
    return layer_linear(p, block->out, ops_attention(p->ctx, qkv[Q], qkv[K], qkv[V], &args), residual, set);
}

/* Part `which` of every head of an interleaved projection. */
static tensor *pick_part(const layer_pass *p, const attention_block *block, tensor *fused, size_t which) {
    size_t count = fused->rows * block->heads;
    uint32_t *rows = step_alloc(p->ctx, count, sizeof *rows);
    for (size_t i = 0; rows && i < count; i++)
        rows[i] = (uint32_t)(3 * i + which);
    tensor *heads = ops_select_rows(p->ctx, tensor_reshape(p->ctx, fused, block->head_size), rows, count);
    return tensor_reshape(p->ctx, heads, (size_t)block->heads * block->head_size);
}

/* q is [set, heads * head_size]; k and v are [every token, kv_heads * head_size]. */
static void project(const layer_pass *p, const attention_block *block, tensor *x, const token_set *set,
                    tensor *qkv[3]) {
    if (!block->qkv) {
        const uint64_t *keys = p->all.dropout_keys;
        const ops_linear_args parts[] = {
            {block->q, .row_keys = keys}, {block->k, .row_keys = keys}, {block->v, .row_keys = keys}};
        size_t first = set->tokens ? K : Q;
        if (first == K)
            qkv[Q] = layer_linear(p, block->q, layer_narrow(p, x, set), NULL, set);
        ops_linears(p->ctx, x, parts + first, V + 1 - first, qkv + first);
        return;
    }
    tensor *fused = layer_linear(p, block->qkv, x, NULL, &p->all);
    for (size_t i = Q, first = 0; i <= V; i++) {
        size_t width = (size_t)(i == Q ? block->heads : block->kv_heads) * block->head_size;
        qkv[i] =
            block->interleaved ? pick_part(p, block, fused, i) : tensor_columns(p->ctx, fused, first, width);
        first += width;
    }
    qkv[Q] = layer_narrow(p, qkv[Q], set);
}

/* What RoPE leaves alone of the keys' bias adds the same to all of a query's scores, so the softmax ignores
 * it. But it can raise them so far that fp32 loses their differences: to a million in Pythia. */
static tensor *without_key_bias(const layer_pass *p, const attention_block *block, tensor *k) {
    if (!block->unbiased_keys || !block->qkv->bias || k->dtype != DROVER_DTYPE_FP32)
        return k;
    tensor *offset = tensor_new(p->ctx, k->dtype, k->rows, k->cols);
    size_t size = block->head_size, turned = p->angles[block->rope]->cols;
    float *to = offset->data;
    for (size_t head = 0; head < offset->rows * block->heads; head++) {
        const float *bias = block->qkv->bias->values + (3 * (head % block->heads) + K) * size;
        for (size_t i = 0; i < size; i++)
            *to++ = i < turned ? 0 : -bias[i];
    }
    return ops_add(p->ctx, k, offset);
}

tensor *layer_self_attention(const layer_pass *p, const attention_block *block, tensor *x, tensor *residual,
                             const token_set *set) {
    tensor *qkv[3];
    project(p, block, x, set, qkv);
    qkv[Q] = ops_norm(p->ctx, qkv[Q], &block->q_norm);
    qkv[K] = ops_norm(p->ctx, without_key_bias(p, block, qkv[K]), &block->k_norm);
    if (block->rope) {
        tensor *angles = p->angles[block->rope];
        qkv[Q] = ops_rope(p->ctx, qkv[Q], layer_narrow(p, angles, set), block->head_size);
        qkv[K] = ops_rope(p->ctx, qkv[K], angles, block->head_size);
    }
    return attend(p, block, qkv, residual ? layer_narrow(p, residual, set) : NULL, set, p->causal);
}

/* The encoder's rows have the same lengths as the decoder's, so the same spans serve. */
tensor *layer_cross_attention(const layer_pass *p, const attention_block *block, tensor *x,
                              const token_set *set) {
    tensor *qkv[3];
    qkv[Q] = layer_linear(p, block->q, x, NULL, set);
    qkv[K] = layer_linear(p, block->k, p->encoded, NULL, &p->all);
    qkv[V] = layer_linear(p, block->v, p->encoded, NULL, &p->all);
    return attend(p, block, qkv, x, set, false);
}
