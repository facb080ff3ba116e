/* The layouts that kernels.h describes, one value at a time: the reference for every set. */
#ifndef DROVER_ENGINE_KERNELS_WEIGHT_H
#define DROVER_ENGINE_KERNELS_WEIGHT_H

#include "engine/kernels/half.h"
#include "engine/kernels/kernels.h"

/* Of an integer form: the line of scales, and the line of integers, that hold `k`. */
static inline const char *weight_scale_line(kernel_form form, const void *panel, size_t k) {
    return (const char *)panel + kernel_panel_bytes(form, k);
}

static inline const char *weight_line(kernel_form form, const void *panel, size_t k) {
    size_t terms = form == KERNEL_INT16 ? 2 : form == KERNEL_INT4 ? 8 : 4;
    return weight_scale_line(form, panel, k) + (1 + k % KERNEL_GROUP / terms) * KERNEL_LINE;
}

static inline int weight_bias(kernel_form form) {
    return form == KERNEL_INT4 ? 8 : 128;
}

static inline float weight_half(uint32_t pair, size_t which) {
    return float_from_bits(which % 2 ? pair & FLOAT_HIGH_HALF : pair << 16);
}

static inline float weight_scale(kernel_form form, const void *panel, size_t k, size_t column) {
    uint32_t cell = ((const uint32_t *)weight_scale_line(form, panel, k))[column];
    return form == KERNEL_INT16 ? float_from_bits(cell) : weight_half(cell, k / KERNEL_BLOCK);
}

static inline int weight_integer(kernel_form form, const void *panel, size_t k, size_t column) {
    uint32_t cell = ((const uint32_t *)weight_line(form, panel, k))[column];
    if (form == KERNEL_INT16)
        return (int16_t)(cell >> k % 2 * 16);
    uint32_t byte = cell >> k % 4 * 8 & 0xffU;
    return (int)(form == KERNEL_INT4 ? byte >> (k & 4) & 0xfU : byte) - weight_bias(form);
}

static inline float weight_value(kernel_form form, const void *panel, size_t k, size_t column) {
    switch (form) {
    case KERNEL_F32: return ((const float *)panel)[k * KERNEL_PANEL + column];
    case KERNEL_BF16: return weight_half(((const uint32_t *)panel)[k / 2 * KERNEL_PANEL + column], k);
    case KERNEL_F16: return fp16_widen(((const uint16_t *)panel)[k * KERNEL_PANEL + column]);
    default: return (float)weight_integer(form, panel, k, column) * weight_scale(form, panel, k, column);
    }
}

#endif
