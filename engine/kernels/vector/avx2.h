/* What the two files of 256-bit x86 vectors share. */
#ifndef DROVER_ENGINE_KERNELS_VECTOR_AVX2_H
#define DROVER_ENGINE_KERNELS_VECTOR_AVX2_H

#include <immintrin.h>

enum { VEC_WIDTH = 8, VEC_ACCUMULATORS = 12, INTEGER_ROWS = 6, INTEGER_PANELS = 1 };

#include "engine/kernels/sets.h"
#include "engine/kernels/vector/base.h"

KERNEL_INLINE vec vec_fma(vec a, vec b, vec sum) {
    return _mm256_fmadd_ps(a, b, sum);
}

#endif
