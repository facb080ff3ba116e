/* AVX2 with FMA and F16C. */
#include "engine/kernels/vector/avx2.h"

KERNEL_INLINE vec vec_load_fp16(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

KERNEL_INLINE void vec_store_fp16(void *to, vec value) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

KERNEL_INLINE ivec vec_larger(ivec a, ivec b) {
    return (ivec)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

KERNEL_INLINE int32_t vec_largest(ivec lanes) {
    __m128i best =
        _mm_max_epi32(_mm256_castsi256_si128((__m256i)lanes), _mm256_extracti128_si256((__m256i)lanes, 1));
    best = _mm_max_epi32(best, _mm_shuffle_epi32(best, 0x4e));
    return _mm_cvtsi128_si32(_mm_max_epi32(best, _mm_shuffle_epi32(best, 0xb1)));
}

/* The packing instructions work within halves of a register, which leaves the quads out of order. */
KERNEL_INLINE void vec_store_bytes(void *to, const ivec q[4]) {
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)q[0], (__m256i)q[1]),
                                       _mm256_packs_epi32((__m256i)q[2], (__m256i)q[3]));
    _mm256_storeu_si256(to, _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

#define BYTE_SUMS SUMS_HALVES

KERNEL_INLINE ivec vec_dot2(ivec sum, ivec w, ivec a) {
    return in_order((ivec)_mm256_add_epi32((__m256i)sum, _mm256_madd_epi16((__m256i)w, (__m256i)a)));
}

KERNEL_INLINE ivec vec_dot4(ivec sum, ivec w, ivec a) {
    return in_order((ivec)_mm256_add_epi16((__m256i)sum, _mm256_maddubs_epi16((__m256i)w, (__m256i)a)));
}

KERNEL_INLINE ivec vec_whole_sums(ivec halves) {
    return (ivec)_mm256_madd_epi16((__m256i)halves, _mm256_set1_epi16(1));
}

#include "engine/kernels/vector/x86_transpose.h"

#include "engine/kernels/vector/blocks.h"
#include "engine/kernels/vector/integer.h"
#include "engine/kernels/vector/product.h"
#include "engine/kernels/vector/unpack.h"

#include "engine/kernels/plain/table.h"

const kernel_set kernel_set_avx2 = KERNEL_TABLE("avx2", "vpmaddubsw", "vpmaddwd");
