/* Rounding to 16 bits. The including set defines narrow_fp16 and widen_fp16 first. */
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
