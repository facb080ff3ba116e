/* The integer products with AVX-VNNI, which CPUs without AVX-512 may have. */
#include "engine/kernels/vector/avx2.h"

#define BYTE_SUMS SUMS_WHOLE

KERNEL_INLINE ivec vec_dot2(ivec sum, ivec w, ivec a) {
    return in_order((ivec)_mm256_dpwssd_avx_epi32((__m256i)sum, (__m256i)w, (__m256i)a));
}

KERNEL_INLINE ivec vec_dot4(ivec sum, ivec w, ivec a) {
    return in_order((ivec)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)w, (__m256i)a));
}

KERNEL_INLINE ivec vec_whole_sums(ivec sums) {
    return sums;
}

#include "engine/kernels/vector/integer.h"

const kernel_extension kernel_avx_vnni = {multiply_bytes, "vpdpbusd", multiply_words, "vpdpwssd"};
