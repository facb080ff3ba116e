/* NEON, as every aarch64 CPU has it. */
#include "engine/kernels/vector/neon.h"

KERNEL_INLINE vec vec_load_fp16(const void *from) {
    return (vec)vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

KERNEL_INLINE void vec_store_fp16(void *to, vec value) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32((float32x4_t)value)));
}

KERNEL_INLINE ivec vec_larger(ivec a, ivec b) {
    return (ivec)vmaxq_s32((int32x4_t)a, (int32x4_t)b);
}

KERNEL_INLINE int32_t vec_largest(ivec lanes) {
    return vmaxvq_s32((int32x4_t)lanes);
}

KERNEL_INLINE void vec_store_bytes(int8_t *to, const ivec q[8]) {
    UNROLL for (size_t v = 0; v < 8; v += 4) {
        int16x8_t low = vuzp1q_s16((int16x8_t)q[v], (int16x8_t)q[v + 1]),
                  high = vuzp1q_s16((int16x8_t)q[v + 2], (int16x8_t)q[v + 3]);
        vst1q_s8(to + 4 * v, vuzp1q_s8((int8x16_t)low, (int8x16_t)high));
    }
}

enum { INTEGER_ROWS = 5 };

KERNEL_INLINE ivec vec_dot4(ivec sum, ivec w, ivec a) {
    int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)a), vget_low_s8((int8x16_t)w));
    int16x8_t high = vmull_high_s8((int8x16_t)a, (int8x16_t)w);
    return (ivec)vpadalq_s16((int32x4_t)sum, vpaddq_s16(low, high));
}

enum { SQUARE = 4 };

KERNEL_INLINE void transpose_square(const float *const from[SQUARE], float *const to[SQUARE]) {
    float32x4x2_t even = vzipq_f32(vld1q_f32(from[0]), vld1q_f32(from[2]));
    float32x4x2_t odd = vzipq_f32(vld1q_f32(from[1]), vld1q_f32(from[3]));
    UNROLL for (size_t half = 0; half < 2; half++) {
        vst1q_f32(to[2 * half], vzip1q_f32(even.val[half], odd.val[half]));
        vst1q_f32(to[2 * half + 1], vzip2q_f32(even.val[half], odd.val[half]));
    }
}

#include "engine/kernels/vector/blocks.h"
#include "engine/kernels/vector/integer.h"
#include "engine/kernels/vector/product.h"
#include "engine/kernels/vector/unpack.h"

#include "engine/kernels/plain/table.h"

const kernel_set kernel_set_neon = KERNEL_TABLE("neon", "smull", "smlal");
