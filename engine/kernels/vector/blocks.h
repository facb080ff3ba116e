/* Measuring and rounding a left block, as scalar.c defines them. The includer defines vec_larger and
 * vec_largest, of int32 lanes, and vec_store_bytes(to, q), which narrows a block's integers. */

enum { BLOCK_VECS = KERNEL_BLOCK / VEC_WIDTH, VEC_QUADS = VEC_WIDTH / 4 };

typedef float float_quad __attribute__((vector_size(16)));
typedef uint32_t word_quad __attribute__((vector_size(16)));
typedef uint64_t pair_vec __attribute__((vector_size(VEC_WIDTH * 4)));

KERNEL_INLINE ivec vec_magnitude(vec value) {
    return (ivec)value & (int32_t)FLOAT_MAGNITUDE;
}

KERNEL_INLINE int32_t measure_block(const float *x, bool bytes, float halves[2]) {
    union {
        vec vecs[PANEL_VECS];
        float_quad quads[KERNEL_LANES / 4];
    } squares = {0};
    ivec tops = {0};
    size_t vecs = bytes ? BLOCK_VECS : 2 * BLOCK_VECS;
    UNROLL for (size_t v = 0; v < vecs; v++) {
        vec value = vec_load(x + v * VEC_WIDTH);
        squares.vecs[v % PANEL_VECS] = vec_fma(value, value, squares.vecs[v % PANEL_VECS]);
        ivec top = vec_magnitude(value);
        if (bytes) /* the odd lanes add zero */
            top = vec_larger(top, vec_magnitude(value + (vec)((pair_vec)value >> 32)));
        tops = vec_larger(tops, top);
    }
    float_quad folded = (squares.quads[0] + squares.quads[2]) + (squares.quads[1] + squares.quads[3]);
    halves[0] = folded[0] + folded[1];
    halves[1] = folded[2] + folded[3];
    return vec_largest(tops);
}

KERNEL_INLINE void round_block(const float *x, float inverse, int8_t *y, uint32_t halves[2]) {
    ivec q[BLOCK_VECS];
    union {
        uvec whole;
        word_quad quads[VEC_QUADS];
    } sums = {0};
    UNROLL for (size_t v = 0; v < BLOCK_VECS; v++) {
        uvec bits = (uvec)vec_fma(vec_load(x + v * VEC_WIDTH), vec_broadcast(&inverse), (vec){0} + ROUNDER);
        q[v] = (ivec)(bits - float_bits(ROUNDER));
        sums.whole += (uvec)q[v];
    }
    vec_store_bytes(y, q);
    word_quad folded = {0};
    UNROLL for (size_t i = 0; i < VEC_QUADS; i++) folded += sums.quads[i];
    halves[0] = folded[0] + folded[1];
    halves[1] = folded[2] + folded[3];
}
