/* The bf16 product with AVX-512 BF16. A pair is four bytes and a line is one pair of k, so to the tiles
 * this is an fp32 product of half the depth with another multiply-add. */
#include "engine/kernels/vector/avx512.h"

KERNEL_INLINE vec tile_term(kernel_form form, const kernel_product *p, const char *b, size_t quad, size_t i,
                            size_t v) {
    (void)form;
    return vec_load(b + (quad + i) * p->b_step + v * sizeof(vec));
}

KERNEL_INLINE vec tile_multiply_add(vec a, vec b, vec sum) {
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}

#include "engine/kernels/vector/tiles.h"

static size_t tile_blocked(size_t rows, size_t left, const kernel_product *p, tile_place *at) {
    return tile_any(KERNEL_F32, TILE_BLOCKED, rows, left, p, at);
}

static size_t tile_streamed(size_t rows, size_t left, const kernel_product *p, tile_place *at) {
    return tile_any(KERNEL_F32, TILE_STREAMED, rows, left, p, at);
}

void kernel_avx512_bf16_multiply(const kernel_product *product) {
    kernel_product pairs = *product;
    pairs.k /= 2;
    tile_walk(pairs.m > KERNEL_TILE_ROWS ? tile_blocked : tile_streamed, KERNEL_TILE_ROWS, &pairs);
}
