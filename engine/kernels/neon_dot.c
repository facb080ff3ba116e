/* The int8 product with NEON's dot-product extension. */
#include "engine/kernels/vector/neon.h"

KERNEL_INLINE ivec vec_dot4(ivec sum, ivec a, ivec w) {
    return (ivec)vdotq_s32((int32x4_t)sum, vec_unbias(a), (int8x16_t)w);
}

#include "engine/kernels/vector/quantized.h"

void kernel_neon_dot_multiply(const kernel_product *product) {
    multiply_quantized(product);
}
