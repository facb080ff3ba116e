/* Included ahead of the AVX-VNNI and AVX-512 kernels' own sources, which then run on any CPU with AVX2. */
#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/add.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/set1.h>

#define KERNEL_EMULATED
#define kernel_set_avx512 emulated_set_avx512
#define kernel_avx_vnni emulated_avx_vnni
#define kernel_avx512_vnni emulated_avx512_vnni
#define kernel_avx512_bf16_multiply emulated_bf16_multiply

/* SIMDe lacks the two conversions, and its VDPBF16PS does not round as the instruction does. */

typedef union {
    __m512 whole;
    __m256 halves[2];
} emulated_pair;

static inline __m512 emulated_cvtph_ps(__m256i x) {
    return (emulated_pair){.halves = {_mm256_cvtph_ps(_mm256_castsi256_si128(x)),
                                      _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1))}}
        .whole;
}

static inline __m256i emulated_cvtps_ph(__m512 x) {
    emulated_pair pair = {x};
    return _mm256_set_m128i(_mm256_cvtps_ph(pair.halves[1], _MM_FROUND_TO_NEAREST_INT),
                            _mm256_cvtps_ph(pair.halves[0], _MM_FROUND_TO_NEAREST_INT));
}

static inline __m256 emulated_flush(__m256 x) {
    __m256 sign = _mm256_set1_ps(-0.0F);
    __m256 tiny = _mm256_cmp_ps(_mm256_andnot_ps(sign, x), _mm256_set1_ps(0x1p-126F), _CMP_LT_OQ);
    return _mm256_blendv_ps(x, _mm256_and_ps(x, sign), tiny);
}

static inline __m256 emulated_term(__m256 pairs, int odd) {
    __m256i bits = _mm256_castps_si256(pairs);
    return emulated_flush(
        _mm256_castsi256_ps(_mm256_slli_epi32(odd ? _mm256_srli_epi32(bits, 16) : bits, 16)));
}

/* Two fused multiply-adds, the odd term first, with every subnormal flushed. */
static inline __m512 emulated_dpbf16_ps(__m512 sum, __m512 a, __m512 b) {
    emulated_pair s = {sum};
    emulated_pair left = {a};
    emulated_pair right = {b};
    for (int half = 0; half < 2; half++)
        for (int odd = 1; odd >= 0; odd--)
            s.halves[half] = emulated_flush(_mm256_fmadd_ps(emulated_term(left.halves[half], odd),
                                                            emulated_term(right.halves[half], odd),
                                                            emulated_flush(s.halves[half])));
    return s.whole;
}

#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_dpbf16_ps
#define _mm512_cvtph_ps(x) emulated_cvtph_ps(x)
#define _mm512_cvtps_ph(x, rounding) emulated_cvtps_ph(x)
#define _mm512_dpbf16_ps(sum, a, b) emulated_dpbf16_ps(sum, (__m512)(a), (__m512)(b))

/* SIMDe 0.7.4 gives this alias the wrong arguments. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16(a, b) simde_mm512_madd_epi16(a, b)

static inline int emulated_reduce_max_epi32(__m512i x) {
    int lanes[16], best = INT32_MIN;
    __builtin_memcpy(lanes, &x, sizeof lanes);
    for (int i = 0; i < 16; i++)
        best = lanes[i] > best ? lanes[i] : best;
    return best;
}

#undef _mm512_reduce_max_epi32
#define _mm512_reduce_max_epi32(x) emulated_reduce_max_epi32(x)
#undef _mm256_dpbusd_avx_epi32
#undef _mm256_dpwssd_avx_epi32
#undef _mm512_dpwssd_epi32
#define _mm256_dpbusd_avx_epi32(sum, a, b) simde_mm256_dpbusd_epi32(sum, a, b)
#define _mm256_dpwssd_avx_epi32(sum, a, b) _mm256_add_epi32(sum, _mm256_madd_epi16(a, b))
#define _mm512_dpwssd_epi32(sum, a, b) _mm512_add_epi32(sum, _mm512_madd_epi16(a, b))
