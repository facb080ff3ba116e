/* What the three NEON files share. */
#ifndef DROVER_ENGINE_KERNELS_VECTOR_NEON_H
#define DROVER_ENGINE_KERNELS_VECTOR_NEON_H

#include <arm_neon.h>

enum { VEC_WIDTH = 4, VEC_ACCUMULATORS = 24, INTEGER_PANELS = 1 };

#include "engine/kernels/sets.h"
#include "engine/kernels/vector/base.h"

KERNEL_INLINE vec vec_fma(vec a, vec b, vec sum) {
    return (vec)vfmaq_f32((float32x4_t)sum, (float32x4_t)a, (float32x4_t)b);
}

#define BYTE_SUMS SUMS_SIGNED

/* The even and the odd words of w are parted once for all the rows of a tile. */
KERNEL_INLINE ivec vec_dot2(ivec sum, ivec w, ivec a) {
    int16x4_t pair = vget_low_s16((int16x8_t)a);
    int32x4_t even = vmlal_lane_s16((int32x4_t)sum, vmovn_s32((int32x4_t)w), pair, 0);
    return (ivec)vmlal_lane_s16(even, vshrn_n_s32((int32x4_t)w, 16), pair, 1);
}

KERNEL_INLINE ivec vec_whole_sums(ivec sums) {
    return sums;
}

#endif
