/* The integer products with AVX-512 VNNI. */
#include "engine/kernels/vector/avx512.h"

#define BYTE_SUMS SUMS_WHOLE

KERNEL_INLINE ivec vec_dot2(ivec sum, ivec w, ivec a) {
    return in_order((ivec)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)w, (__m512i)a));
}

KERNEL_INLINE ivec vec_dot4(ivec sum, ivec w, ivec a) {
    return in_order((ivec)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)w, (__m512i)a));
}

KERNEL_INLINE ivec vec_whole_sums(ivec sums) {
    return sums;
}

#include "engine/kernels/vector/integer.h"

const kernel_extension kernel_avx512_vnni = {multiply_bytes, "vpdpbusd", multiply_words, "vpdpwssd"};
