/* One value to and from 16 bits: to nearest even, keeping subnormals, infinities and NaN. */
#ifndef DROVER_ENGINE_KERNELS_HALF_H
#define DROVER_ENGINE_KERNELS_HALF_H

#include <stdint.h>

#define FLOAT_MAGNITUDE 0x7fffffffU
#define FLOAT_INFINITY 0x7f800000U
#define FLOAT_HIGH_HALF 0xffff0000U

typedef union {
    float value;
    uint32_t bits;
} float_pun;

static inline uint32_t float_bits(float value) {
    return (float_pun){.value = value}.bits;
}

static inline float float_from_bits(uint32_t bits) {
    return (float_pun){.bits = bits}.value;
}

static inline float bf16_widen(uint16_t half) {
    return float_from_bits((uint32_t)half << 16);
}

/* The result is in the high half, and the low half is zero. */
static inline uint32_t bf16_round_bits(float value) {
    uint32_t bits = float_bits(value);
    uint32_t rounded = bits + 0x7fffU + ((bits >> 16) & 1);
    return (value != value ? bits | 0x400000U : rounded) & FLOAT_HIGH_HALF;
}

static inline uint16_t bf16_narrow(float value) {
    return (uint16_t)(bf16_round_bits(value) >> 16);
}

/* An operand of a bf16 product, where values under 2^-56 count as zero. Every product of two, and so
 * every sum, is then a multiple of 2^-126 and never subnormal. VDPBF16PS flushes subnormals and an FMA
 * does not; this way they cannot disagree, and no CPU's flush mode is needed. */
static inline uint32_t bf16_operand_bits(float value) {
    uint32_t bits = bf16_round_bits(value);
    return (int32_t)(bits & FLOAT_MAGNITUDE) < ((127 - 56) << 23) ? 0 : bits;
}

static inline float fp16_widen(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000U) << 16;
    uint32_t rest = half & 0x7fffU;
    if (rest >= 0x7c00U)
        return float_from_bits(sign | FLOAT_INFINITY | rest << 13 | (rest > 0x7c00U ? 0x400000U : 0));
    if (rest < 0x400U)
        return float_from_bits(sign | float_bits((float)rest * 0x1p-24F));
    return float_from_bits(sign | ((rest << 13) + ((127U - 15) << 23)));
}

static inline uint16_t fp16_narrow(float value) {
    uint32_t sign = (float_bits(value) >> 16) & 0x8000U;
    uint32_t rest = float_bits(value) & FLOAT_MAGNITUDE;
    if (rest > FLOAT_INFINITY)
        return (uint16_t)(sign | 0x7e00U | ((rest >> 13) & 0x3ffU));
    if (rest >= float_bits(65520.0F))
        return (uint16_t)(sign | 0x7c00U);
    /* The last place of 0.5 is that of an fp16 subnormal, so the addition does the rounding. */
    if (rest < float_bits(0x1p-14F))
        return (uint16_t)(sign | (float_bits(float_from_bits(rest) + 0.5F) - float_bits(0.5F)));
    rest -= (127U - 15) << 23;
    return (uint16_t)(sign | (rest + 0xfffU + ((rest >> 13) & 1)) >> 13);
}

#endif
