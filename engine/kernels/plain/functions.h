/* Activations and their slopes in fp32, without branches, so that loops over them vectorise.
 *
 * The files of this folder are plain C that each set compiles with its own flags. The compiler may
 * not reorder floating-point operations, so however it vectorises them the bytes stay the same.
 * The polynomials are least-squares fits of relative error at Chebyshev nodes, good to 1.5e-7.
 */
#ifndef DROVER_ENGINE_KERNELS_PLAIN_FUNCTIONS_H
#define DROVER_ENGINE_KERNELS_PLAIN_FUNCTIONS_H

#include "engine/kernels/half.h"
#include "engine/kernels/kernels.h"

#include <math.h>

#define KERNEL_INLINE static inline __attribute__((always_inline))

/* Before a loop whose iterations are independent, even when it works in place. */
#define EACH _Pragma("omp simd")

/* Adding this leaves the nearest integer in the low bits of a float. */
#define ROUNDER 0x1.8p23F

/* A choice made on the bits, which the compiler cannot turn back into a branch. */
KERNEL_INLINE float choose(bool condition, float yes, float no) {
    uint32_t mask = -(uint32_t)condition;
    return float_from_bits((float_bits(yes) & mask) | (float_bits(no) & ~mask));
}

/* Magnitudes are compared as integers, which puts NaN on top, so that it reaches the scale. */
KERNEL_INLINE int32_t larger_magnitude(float candidate, int32_t best) {
    int32_t bits = (int32_t)(float_bits(candidate) & FLOAT_MAGNITUDE);
    return bits > best ? bits : best;
}

KERNEL_INLINE int32_t nearest_integer(float value, float inverse) {
    return (int32_t)(float_bits(fmaf(value, inverse, ROUNDER)) - float_bits(ROUNDER));
}

/* For x <= 87. Zero below -87, so never subnormal. */
KERNEL_INLINE float exp_bounded(float x) {
    float shifted = fmaf(x, 1.44269504F, ROUNDER);
    float n = shifted - ROUNDER;
    float r = fmaf(n, 1.90465430e-9F, fmaf(n, -0.693147182F, x));
    float p = fmaf(0.00138938323F, r, 0.00836313031F);
    p = fmaf(p, r, 0.0416669428F);
    p = fmaf(p, r, 0.166665774F);
    p = fmaf(p, r, 0.5F);
    p = fmaf(p, r, 1.0F);
    p = fmaf(p, r, 1.0F);
    return choose(x < -87.0F, 0.0F, p * float_from_bits((float_bits(shifted) + 127) << 23));
}

KERNEL_INLINE float sigmoid(float x) {
    return choose(x < -87.0F, 0.0F, 1.0F / (1.0F + exp_bounded(-x)));
}

KERNEL_INLINE float hyperbolic_tangent(float x) {
    float s = x * x;
    float p = fmaf(-0.00608812874F, s, 0.0209903525F);
    p = fmaf(p, s, -0.0538491959F);
    p = fmaf(p, s, 0.133327556F);
    p = fmaf(p, s, -0.333333287F);
    float e = exp_bounded(-2.0F * fabsf(x));
    return choose(fabsf(x) < 0.625F, fmaf(p * s, x, x), copysignf((1.0F - e) / (1.0F + e), x));
}

/* The normal distribution function, (1 + erf(x / sqrt 2)) / 2, given bell = exp(-x^2 / 2). */
KERNEL_INLINE float normal_cdf(float x, float bell) {
    float t = 1.0F / fmaf(fabsf(x), 0.3F, 1.0F);
    float p = fmaf(0.0365230485F, t, -0.160632598F);
    p = fmaf(p, t, 0.212077385F);
    p = fmaf(p, t, -0.0587788224F);
    p = fmaf(p, t, 0.131165723F);
    p = fmaf(p, t, 0.0991515082F);
    p = fmaf(p, t, 0.120871902F);
    p = fmaf(p, t, 0.119621856F);
    float tail = p * t * bell;
    return choose(x < 0.0F, tail, 1.0F - tail);
}

/* GELU's tanh form is x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x^2)). */
#define GELU_LINEAR 1.59576912F
#define GELU_CUBIC 0.0713548163F

KERNEL_INLINE float activation_value(kernel_activation activation, float x) {
    switch (activation) {
    case KERNEL_GELU_TANH: return x * sigmoid(x * fmaf(GELU_CUBIC, x * x, GELU_LINEAR));
    case KERNEL_GELU_ERF: return x * normal_cdf(x, exp_bounded(-0.5F * x * x));
    case KERNEL_SILU: return x * sigmoid(x);
    case KERNEL_TANH: return hyperbolic_tangent(x);
    case KERNEL_RELU: return choose(x < 0.0F, 0.0F, x);
    case KERNEL_SIGMOID: return sigmoid(x);
    default: return x;
    }
}

KERNEL_INLINE float activation_slope(kernel_activation activation, float x) {
    float y = 0;
    switch (activation) {
    case KERNEL_GELU_TANH:
        y = sigmoid(x * fmaf(GELU_CUBIC, x * x, GELU_LINEAR));
        return fmaf(x * y * (1.0F - y), fmaf(3 * GELU_CUBIC, x * x, GELU_LINEAR), y);
    case KERNEL_GELU_ERF: y = exp_bounded(-0.5F * x * x); return fmaf(x * y, 0.398942280F, normal_cdf(x, y));
    case KERNEL_SILU: y = sigmoid(x); return fmaf(x * y, 1.0F - y, y);
    case KERNEL_TANH: y = hyperbolic_tangent(x); return fmaf(-y, y, 1.0F);
    case KERNEL_RELU: return choose(x > 0.0F, 1.0F, 0.0F);
    case KERNEL_SIGMOID: y = sigmoid(x); return y * (1.0F - y);
    default: return 1.0F;
    }
}

#endif
