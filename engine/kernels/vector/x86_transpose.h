/* An 8 by 8 transposition for both x86 sets. The loads cross the 128-bit halves, so the shuffles need not. */
#include <immintrin.h>

enum { SQUARE = 8 };

KERNEL_INLINE void transpose_square(const float *const from[SQUARE], float *const to[SQUARE]) {
    UNROLL for (size_t half = 0; half < SQUARE; half += 4) {
        __m256 r[4];
        UNROLL for (size_t i = 0; i < 4; i++) r[i] = _mm256_loadu2_m128(from[i + 4] + half, from[i] + half);
        __m256 low01 = _mm256_shuffle_ps(r[0], r[1], 0x44);
        __m256 high01 = _mm256_shuffle_ps(r[0], r[1], 0xee);
        __m256 low23 = _mm256_shuffle_ps(r[2], r[3], 0x44);
        __m256 high23 = _mm256_shuffle_ps(r[2], r[3], 0xee);
        _mm256_storeu_ps(to[half], _mm256_shuffle_ps(low01, low23, 0x88));
        _mm256_storeu_ps(to[half + 1], _mm256_shuffle_ps(low01, low23, 0xdd));
        _mm256_storeu_ps(to[half + 2], _mm256_shuffle_ps(high01, high23, 0x88));
        _mm256_storeu_ps(to[half + 3], _mm256_shuffle_ps(high01, high23, 0xdd));
    }
}
