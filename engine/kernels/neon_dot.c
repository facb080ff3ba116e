/* The products of bytes with NEON's dot-product extension. */
#include "engine/kernels/vector/neon.h"

enum { INTEGER_ROWS = 6 };

KERNEL_INLINE ivec vec_dot4(ivec sum, ivec w, ivec a) {
    return (ivec)vdotq_s32((int32x4_t)sum, (int8x16_t)w, (int8x16_t)a);
}

#include "engine/kernels/vector/integer.h"

const kernel_extension kernel_neon_dot = {multiply_bytes, "sdot", NULL, NULL};
