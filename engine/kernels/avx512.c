/* AVX-512 F, BW, DQ and VL. */
#include "engine/kernels/vector/avx512.h"

KERNEL_INLINE vec vec_load_fp16(const void *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

KERNEL_INLINE void vec_store_fp16(void *to, vec value) {
    _mm256_storeu_si256(to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

KERNEL_INLINE ivec vec_larger(ivec a, ivec b) {
    return (ivec)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

KERNEL_INLINE int32_t vec_largest(ivec lanes) {
    return _mm512_reduce_max_epi32((__m512i)lanes);
}

KERNEL_INLINE void vec_store_bytes(void *to, const ivec q[2]) {
    typedef int8_t bytes __attribute__((vector_size(VEC_WIDTH), aligned(1), may_alias));
    UNROLL for (size_t v = 0; v < 2; v++)((bytes *)to)[v] = __builtin_convertvector(q[v], bytes);
}

#define BYTE_SUMS SUMS_HALVES

KERNEL_INLINE ivec vec_dot2(ivec sum, ivec w, ivec a) {
    return in_order((ivec)_mm512_add_epi32((__m512i)sum, _mm512_madd_epi16((__m512i)w, (__m512i)a)));
}

KERNEL_INLINE ivec vec_dot4(ivec sum, ivec w, ivec a) {
    return in_order((ivec)_mm512_add_epi16((__m512i)sum, _mm512_maddubs_epi16((__m512i)w, (__m512i)a)));
}

KERNEL_INLINE ivec vec_whole_sums(ivec halves) {
    return (ivec)_mm512_madd_epi16((__m512i)halves, _mm512_set1_epi16(1));
}

#include "engine/kernels/vector/x86_transpose.h"

#include "engine/kernels/vector/blocks.h"
#include "engine/kernels/vector/integer.h"
#include "engine/kernels/vector/product.h"
#include "engine/kernels/vector/unpack.h"

#include "engine/kernels/plain/table.h"

const kernel_set kernel_set_avx512 = KERNEL_TABLE("avx512", "vpmaddubsw", "vpmaddwd");
