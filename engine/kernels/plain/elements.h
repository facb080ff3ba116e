/* Kernels that work element by element. */
#include "engine/kernels/plain/functions.h"

static void add(const float *a, const float *b, float *y, size_t n) {
    EACH for (size_t i = 0; i < n; i++) y[i] = a[i] + b[i];
}

static void times(const float *a, const float *b, float *y, size_t n) {
    EACH for (size_t i = 0; i < n; i++) y[i] = a[i] * b[i];
}

static void scale(const float *x, float factor, float *y, size_t n) {
    EACH for (size_t i = 0; i < n; i++) y[i] = x[i] * factor;
}

/* Calls `loop` with the activation as a constant, so that each gets a loop of its own. */
#define FOR_ACTIVATION(activation, loop, ...)                                                                \
    switch (activation) {                                                                                    \
    case KERNEL_GELU_TANH: loop(KERNEL_GELU_TANH, __VA_ARGS__); break;                                       \
    case KERNEL_GELU_ERF: loop(KERNEL_GELU_ERF, __VA_ARGS__); break;                                         \
    case KERNEL_SILU: loop(KERNEL_SILU, __VA_ARGS__); break;                                                 \
    case KERNEL_TANH: loop(KERNEL_TANH, __VA_ARGS__); break;                                                 \
    case KERNEL_RELU: loop(KERNEL_RELU, __VA_ARGS__); break;                                                 \
    case KERNEL_SIGMOID: loop(KERNEL_SIGMOID, __VA_ARGS__); break;                                           \
    default: loop(KERNEL_IDENTITY, __VA_ARGS__); break;                                                      \
    }

KERNEL_INLINE void value_loop(kernel_activation activation, const float *x, float *y, size_t n) {
    EACH for (size_t i = 0; i < n; i++) y[i] = activation_value(activation, x[i]);
}

KERNEL_INLINE void slope_loop(kernel_activation activation, const float *x, const float *dy, float *dx,
                              size_t n) {
    EACH for (size_t i = 0; i < n; i++) dx[i] = dy[i] * activation_slope(activation, x[i]);
}

static void activate(kernel_activation activation, const float *x, float *y, size_t n) {
    FOR_ACTIVATION(activation, value_loop, x, y, n)
}

static void activate_backward(kernel_activation activation, const float *x, const float *dy, float *dx,
                              size_t n) {
    FOR_ACTIVATION(activation, slope_loop, x, dy, dx, n)
}

static void finish(const kernel_finish *block) {
    size_t n = block->cols;
    for (size_t row = 0; row < block->rows; row++) {
        float *c = block->c + row * block->c_row;
        float *before = block->before ? block->before + row * block->c_row : c;
        if (block->bias)
            add(c, block->bias, before, n);
        else if (before != c)
            value_loop(KERNEL_IDENTITY, c, before, n);
        if (block->activation != KERNEL_IDENTITY || before != c)
            activate(block->activation, before, c, n);
        if (block->residual)
            add(c, block->residual + row * block->residual_row, c, n);
    }
}

static void dropout(const float *x, float *y, size_t n, size_t first, uint64_t key, float rate) {
    int32_t threshold = (int32_t)(rate * 0x1p24F);
    float gain = 1.0F / (1.0F - rate);
    uint32_t start = (uint32_t)key + (uint32_t)first * 0x9e3779b1U;
    uint32_t salt = (uint32_t)(key >> 32);
    EACH for (size_t i = 0; i < n; i++) {
        uint32_t h = start + (uint32_t)i * 0x9e3779b1U;
        h = (h ^ (h >> 16) ^ salt) * 0x85ebca6bU;
        h = (h ^ (h >> 13)) * 0xc2b2ae35U;
        y[i] = choose((int32_t)(h >> 8) < threshold, 0.0F, x[i] * gain);
    }
}

static void rotate(const float *x, const float *angles, float direction, float *y, size_t half) {
    EACH for (size_t i = 0; i < half; i++) {
        float low = x[i];
        float high = x[half + i];
        float sine = angles[half + i] * direction;
        y[i] = fmaf(low, angles[i], -(high * sine));
        y[half + i] = fmaf(high, angles[i], low * sine);
    }
}

static void adamw(const kernel_adamw *step, float *values, const float *grad, float *mean, float *variance,
                  size_t n) {
    kernel_adamw s = *step;
    EACH for (size_t i = 0; i < n; i++) {
        float g = grad[i] * s.grad_scale;
        float m = fmaf(s.beta1, mean[i], s.rest1 * g);
        float v = fmaf(s.beta2, variance[i], s.rest2 * g * g);
        mean[i] = m;
        variance[i] = v;
        values[i] = fmaf(-s.step_size, m / (sqrtf(v) / s.root_correction + s.epsilon), values[i] * s.decay);
    }
}
