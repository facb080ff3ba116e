/* The int8 product with AVX-512 VNNI. */
#include "engine/kernels/vector/avx512.h"

KERNEL_INLINE ivec vec_dot4(ivec sum, ivec a, ivec w) {
    return (ivec)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)w);
}

#include "engine/kernels/vector/quantized.h"

void kernel_avx512_vnni_multiply(const kernel_product *product) {
    multiply_quantized(product);
}
