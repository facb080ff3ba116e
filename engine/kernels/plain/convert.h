/* Rounding, quantising and packing. The including set defines narrow_fp16 and widen_fp16 first. */
#include "engine/kernels/plain/functions.h"

#include <string.h>

static void narrow(kernel_form form, const float *x, uint16_t *y, size_t n) {
    if (form == KERNEL_F16) {
        narrow_fp16(x, y, n);
        return;
    }
    EACH for (size_t i = 0; i < n; i++) y[i] = bf16_narrow(x[i]);
}

static void widen(kernel_form form, const uint16_t *x, float *y, size_t n) {
    if (form == KERNEL_F16) {
        widen_fp16(x, y, n);
        return;
    }
    EACH for (size_t i = 0; i < n; i++) y[i] = bf16_widen(x[i]);
}

static void bf16_operand(const float *restrict x, float *restrict y, size_t n) {
    for (size_t i = 0; i < n / 2; i++) {
        y[2 * i] = float_from_bits(bf16_operand_bits(x[2 * i + 1]));
        y[2 * i + 1] = float_from_bits(bf16_operand_bits(x[2 * i]));
    }
    if (n % 2) {
        y[n - 1] = 0;
        y[n] = float_from_bits(bf16_operand_bits(x[n - 1]));
    }
}

KERNEL_INLINE uint32_t bf16_pair(float even, float odd) {
    return bf16_operand_bits(odd) | bf16_operand_bits(even) >> 16;
}

static void bf16_pairs(const float *x, uint32_t *y, size_t n) {
    EACH for (size_t i = 0; i < n / 2; i++) y[i] = bf16_pair(x[2 * i], x[2 * i + 1]);
    if (n % 2)
        y[n / 2] = bf16_pair(x[n - 1], 0);
}

static void pair_up(float *panel, size_t lines) {
    for (size_t line = 0; line < lines; line += 2) {
        const float *odd = panel + line * KERNEL_PANEL;
        uint32_t pairs[KERNEL_PANEL];
        EACH for (size_t j = 0; j < KERNEL_PANEL; j++) {
            pairs[j] = float_bits(odd[j]) | float_bits(odd[KERNEL_PANEL + j]) >> 16;
        }
        memcpy(panel + line / 2 * KERNEL_PANEL, pairs, sizeof pairs);
    }
}

/* Magnitudes are compared as integers, which puts NaN on top, so that it reaches the scale. */
KERNEL_INLINE int32_t larger_magnitude(float candidate, int32_t best) {
    int32_t bits = (int32_t)(float_bits(candidate) & FLOAT_MAGNITUDE);
    return bits > best ? bits : best;
}

/* A block below this is all zeros: the inverse of its scale might overflow. */
#define QUANTIZE_FLOOR 0x1p-100F

KERNEL_INLINE float quantize_block(const float *restrict x, uint8_t *restrict y) {
    int32_t top = 0;
    _Pragma("omp simd reduction(max : top)") for (size_t i = 0; i < KERNEL_BLOCK; i++) {
        top = larger_magnitude(x[i], top);
    }
    float peak = float_from_bits((uint32_t)top);
    float inverse = peak < QUANTIZE_FLOOR ? 0 : 127.0F / peak;
    EACH for (size_t i = 0; i < KERNEL_BLOCK; i++) y[i] =
        (uint8_t)float_bits(fmaf(x[i], inverse, ROUNDER + 128));
    return peak * (1.0F / 127);
}

static void quantize(const float *x, uint8_t *y, float *scales, size_t n) {
    size_t i = 0;
    for (; i + KERNEL_BLOCK <= n; i += KERNEL_BLOCK)
        scales[i / KERNEL_BLOCK] = quantize_block(x + i, y + i);
    if (i < n) {
        float rest[KERNEL_BLOCK] = {0};
        memcpy(rest, x + i, (n - i) * sizeof *x);
        scales[i / KERNEL_BLOCK] = quantize_block(rest, y + i);
    }
}

KERNEL_INLINE uint32_t weight_byte(float value, float inverse) {
    return float_bits(fmaf(value, inverse, ROUNDER)) & 0xffU;
}

/* Gives each column's scale in the high half of `scales`. It is rounded up, so nothing is clipped. */
static void pack_int8_block(const float *values, size_t stride, uint32_t *scales, uint32_t *lines) {
    int32_t top[KERNEL_PANEL] = {0};
    for (size_t k = 0; k < KERNEL_BLOCK; k += 2) {
        const float *even = values + k * stride;
        EACH for (size_t j = 0; j < KERNEL_PANEL; j++) {
            float odd = even[stride + j];
            top[j] =
                larger_magnitude(even[j] + odd, larger_magnitude(odd, larger_magnitude(even[j], top[j])));
        }
    }
    float inverse[KERNEL_PANEL];
    EACH for (size_t j = 0; j < KERNEL_PANEL; j++) {
        float peak = float_from_bits((uint32_t)top[j]);
        uint32_t bits = (float_bits(peak / 127.0F) + 0xffffU) & FLOAT_HIGH_HALF;
        bool finite = top[j] < (int32_t)FLOAT_INFINITY;
        scales[j] = float_bits(choose(finite, float_from_bits(bits), NAN));
        inverse[j] = choose(peak < QUANTIZE_FLOOR, 0.0F, 1.0F / float_from_bits(bits));
    }
    for (size_t k = 0; k < KERNEL_BLOCK; k += 4) {
        const float *w = values + k * stride;
        EACH for (size_t j = 0; j < KERNEL_PANEL; j++) {
            lines[k / 4 * KERNEL_PANEL + j] = weight_byte(w[j], inverse[j]) |
                                              weight_byte(w[stride + j], inverse[j]) << 8 |
                                              weight_byte(w[2 * stride + j], inverse[j]) << 16 |
                                              weight_byte(w[3 * stride + j], inverse[j]) << 24;
        }
    }
}

static void pack_int8(const float *values, size_t stride, uint32_t *group) {
    uint32_t first[KERNEL_PANEL];
    uint32_t *lines = group + KERNEL_PANEL;
    pack_int8_block(values, stride, first, lines);
    pack_int8_block(values + KERNEL_BLOCK * stride, stride, group, lines + KERNEL_BLOCK / 4 * KERNEL_PANEL);
    EACH for (size_t j = 0; j < KERNEL_PANEL; j++) group[j] |= first[j] >> 16;
}

static void pack(kernel_form form, const float *values, size_t stride, void *group) {
    if (form == KERNEL_INT8) {
        pack_int8(values, stride, group);
        return;
    }
    for (size_t k = 0; k < KERNEL_GROUP; k++) {
        const float *row = values + k * stride;
        if (form == KERNEL_F32) {
            memcpy((float *)group + k * KERNEL_PANEL, row, KERNEL_LINE);
        } else if (form == KERNEL_F16) {
            narrow_fp16(row, (uint16_t *)group + k * KERNEL_PANEL, KERNEL_PANEL);
        } else if (k % 2 == 0) {
            uint32_t *line = (uint32_t *)group + k / 2 * KERNEL_PANEL;
            EACH for (size_t j = 0; j < KERNEL_PANEL; j++) line[j] = bf16_pair(row[j], row[stride + j]);
        }
    }
}
