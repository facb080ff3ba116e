/* The layouts that kernels.h describes, one value at a time: the reference for every set. */
#ifndef DROVER_ENGINE_KERNELS_WEIGHT_H
#define DROVER_ENGINE_KERNELS_WEIGHT_H

#include "engine/kernels/half.h"
#include "engine/kernels/kernels.h"

/* INT8: the line of scales, and the line of bytes, that hold `k`. */
static inline const char *weight_scale_line(const void *panel, size_t k) {
    return (const char *)panel + kernel_panel_bytes(KERNEL_INT8, k);
}

static inline const char *weight_byte_line(const void *panel, size_t k) {
    return weight_scale_line(panel, k) + (1 + k % KERNEL_GROUP / 4) * KERNEL_LINE;
}

static inline float weight_half(uint32_t pair, size_t which) {
    return float_from_bits(which % 2 ? pair & FLOAT_HIGH_HALF : pair << 16);
}

static inline float weight_scale(const void *panel, size_t k, size_t column) {
    return weight_half(((const uint32_t *)weight_scale_line(panel, k))[column], k / KERNEL_BLOCK);
}

static inline int weight_integer(const void *panel, size_t k, size_t column) {
    return ((const int8_t *)weight_byte_line(panel, k))[column * 4 + k % 4];
}

static inline float weight_value(kernel_form form, const void *panel, size_t k, size_t column) {
    switch (form) {
    case KERNEL_BF16: return weight_half(((const uint32_t *)panel)[k / 2 * KERNEL_PANEL + column], k);
    case KERNEL_F16: return fp16_widen(((const uint16_t *)panel)[k * KERNEL_PANEL + column]);
    case KERNEL_INT8: return (float)weight_integer(panel, k, column) * weight_scale(panel, k, column);
    default: return ((const float *)panel)[k * KERNEL_PANEL + column];
    }
}

#endif
