/* What the three AVX-512 files share. Tests also build them on SIMDe, with KERNEL_EMULATED. */
#ifndef DROVER_ENGINE_KERNELS_VECTOR_AVX512_H
#define DROVER_ENGINE_KERNELS_VECTOR_AVX512_H

#include <immintrin.h>

enum { VEC_WIDTH = 16, VEC_ACCUMULATORS = 24, INTEGER_ROWS = 6, INTEGER_PANELS = 4 };

#include "engine/kernels/sets.h"
#include "engine/kernels/vector/base.h"

KERNEL_INLINE vec vec_fma(vec a, vec b, vec sum) {
    return _mm512_fmadd_ps(a, b, sum);
}

#endif
