/* AVX2 with FMA and F16C. */
#include "engine/kernels/vector/avx2.h"

KERNEL_INLINE vec vec_load_fp16(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

KERNEL_INLINE void vec_store_fp16(void *to, vec value) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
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

#include "engine/kernels/vector/integer.h"
#include "engine/kernels/vector/product.h"
#include "engine/kernels/vector/unpack.h"

#include "engine/kernels/plain/table.h"

const kernel_set kernel_set_avx2 = KERNEL_TABLE("avx2", "vpmaddubsw", "vpmaddwd");
