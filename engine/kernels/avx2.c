/* AVX2 with FMA and F16C. */
#include <immintrin.h>

enum { VEC_WIDTH = 8, VEC_ACCUMULATORS = 12, QUANTIZED_ROWS = 4, QUANTIZED_PANELS = 1, QUANTIZED_BIASED = 1 };

#include "engine/kernels/vector/base.h"

KERNEL_INLINE vec vec_fma(vec a, vec b, vec sum) {
    return _mm256_fmadd_ps(a, b, sum);
}

KERNEL_INLINE vec vec_load_fp16(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

KERNEL_INLINE void vec_store_fp16(void *to, vec value) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

KERNEL_INLINE ivec vec_top_byte(uvec bytes, size_t i) {
    if (i == 0 || i == 3)
        return vec_shift_to_top(bytes, i);
    uvec from = (uvec){0, 4, 8, 12, 0, 4, 8, 12} + (uint32_t)i;
    return (ivec)_mm256_shuffle_epi8((__m256i)bytes, (__m256i)(from << 24 | 0x808080U));
}

KERNEL_INLINE ivec vec_dot4(ivec sum, ivec a, ivec w) {
    sum += (ivec)_mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)a, (__m256i)w), _mm256_set1_epi16(1));
    /* Or the compiler regroups a block's additions into a tree, and runs out of registers. */
    __asm__("" : "+x"(sum));
    return sum;
}

#include "engine/kernels/vector/x86_transpose.h"

#include "engine/kernels/vector/product.h"
#include "engine/kernels/vector/quantized.h"
#include "engine/kernels/vector/unpack.h"

#include "engine/kernels/plain/table.h"

const kernel_set kernel_set_avx2 = KERNEL_TABLE("avx2", "vpmaddubsw");
