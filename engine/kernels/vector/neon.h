/* What the two NEON files share. */
#ifndef DROVER_ENGINE_KERNELS_VECTOR_NEON_H
#define DROVER_ENGINE_KERNELS_VECTOR_NEON_H

#include <arm_neon.h>

enum { VEC_WIDTH = 4, VEC_ACCUMULATORS = 24, QUANTIZED_ROWS = 3, QUANTIZED_PANELS = 1, QUANTIZED_BIASED = 0 };

#include "engine/kernels/sets.h"
#include "engine/kernels/vector/base.h"

KERNEL_INLINE vec vec_fma(vec a, vec b, vec sum) {
    return (vec)vfmaq_f32((float32x4_t)sum, (float32x4_t)a, (float32x4_t)b);
}

/* NEON multiplies signed by signed, so the bias comes off the bytes themselves. */
KERNEL_INLINE int8x16_t vec_unbias(ivec a) {
    return (int8x16_t)((uvec)a ^ 0x80808080U);
}

#endif
