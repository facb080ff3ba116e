/* Kernels that sum along a row: norms and softmax. */
#include "engine/kernels/plain/functions.h"

/* Runs `statement` for each i < n, with `lane` as i % KERNEL_LANES. */
#define FOR_LANES(n, statement)                                                                              \
    do {                                                                                                     \
        size_t start = 0;                                                                                    \
        for (; start + KERNEL_LANES <= (n); start += KERNEL_LANES) {                                         \
            EACH for (size_t lane = 0; lane < KERNEL_LANES; lane++) {                                        \
                size_t i = start + lane;                                                                     \
                statement;                                                                                   \
            }                                                                                                \
        }                                                                                                    \
        for (size_t lane = 0; lane < (n) % KERNEL_LANES; lane++) {                                           \
            size_t i = start + lane;                                                                         \
            statement;                                                                                       \
        }                                                                                                    \
    } while (0)

KERNEL_INLINE float larger(float candidate, float best) {
    return candidate > best ? candidate : best;
}

KERNEL_INLINE float fold_sum(float lanes[KERNEL_LANES]) {
    EACH for (size_t i = 0; i < 8; i++) lanes[i] += lanes[i + 8];
    EACH for (size_t i = 0; i < 4; i++) lanes[i] += lanes[i + 4];
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
}

KERNEL_INLINE float fold_max(float lanes[KERNEL_LANES]) {
    EACH for (size_t i = 0; i < 8; i++) lanes[i] = larger(lanes[i + 8], lanes[i]);
    EACH for (size_t i = 0; i < 4; i++) lanes[i] = larger(lanes[i + 4], lanes[i]);
    return larger(larger(lanes[3], lanes[1]), larger(lanes[2], lanes[0]));
}

static float dot(const float *a, const float *b, size_t n) {
    float sums[KERNEL_LANES] = {0};
    FOR_LANES(n, sums[lane] = fmaf(a[i], b[i], sums[lane]));
    return fold_sum(sums);
}

static float max(const float *x, size_t n) {
    float best[KERNEL_LANES];
    for (size_t lane = 0; lane < KERNEL_LANES; lane++)
        best[lane] = -INFINITY;
    FOR_LANES(n, best[lane] = larger(x[i], best[lane]));
    return fold_max(best);
}

static float exp_sum(const float *x, float shift, float *y, size_t n) {
    float sums[KERNEL_LANES] = {0};
    if (y)
        FOR_LANES(n, sums[lane] += y[i] = exp_bounded(x[i] - shift));
    else
        FOR_LANES(n, sums[lane] += exp_bounded(x[i] - shift));
    return fold_sum(sums);
}

static void softmax(float *x, size_t visible, size_t n, float factor) {
    size_t used = kernel_round_up(visible, KERNEL_LANES);
    float *last = x + used - KERNEL_LANES;
    int32_t seen = (int32_t)(visible + KERNEL_LANES - used);
    EACH for (int32_t i = 0; i < KERNEL_LANES; i++) last[i] = choose(i < seen, last[i], -INFINITY);
    float shift = max(x, used);
    float sums[KERNEL_LANES] = {0};
    FOR_LANES(used, sums[lane] += x[i] = exp_bounded((x[i] - shift) * factor));
    float inverse = 1.0F / fold_sum(sums);
    FOR_LANES(used, x[i] *= inverse);
    for (size_t i = used; i < n; i++)
        x[i] = 0;
}

static void softmax_backward(const float *p, float *dp, size_t n, float factor) {
    float expected = dot(p, dp, n);
    EACH for (size_t i = 0; i < n; i++) dp[i] = p[i] * (dp[i] - expected) * factor;
}

typedef struct {
    float mean, inverse_deviation;
} row_moments;

static row_moments moments(const float *x, size_t n, float epsilon, bool centre) {
    float mean = 0;
    if (centre) {
        float sums[KERNEL_LANES] = {0};
        FOR_LANES(n, sums[lane] += x[i]);
        mean = fold_sum(sums) / (float)n;
    }
    float squares[KERNEL_LANES] = {0};
    FOR_LANES(n, squares[lane] = fmaf(x[i] - mean, x[i] - mean, squares[lane]));
    return (row_moments){mean, 1.0F / sqrtf(fold_sum(squares) / (float)n + epsilon)};
}

static void norm(const float *x, const float *gain, const float *bias, float epsilon, bool centre, float *y,
                 size_t n) {
    row_moments m = moments(x, n, epsilon, centre);
    if (bias) {
        EACH for (size_t i = 0; i < n; i++) y[i] =
            fmaf((x[i] - m.mean) * m.inverse_deviation, gain[i], bias[i]);
    } else {
        EACH for (size_t i = 0; i < n; i++) y[i] = (x[i] - m.mean) * m.inverse_deviation * gain[i];
    }
}

static void norm_backward(const float *x, const float *gain, float epsilon, bool centre, float *dy,
                          size_t n) {
    row_moments m = moments(x, n, epsilon, centre);
    float sums[KERNEL_LANES] = {0};
    float products[KERNEL_LANES] = {0};
    FOR_LANES(n, {
        float g = dy[i] * gain[i];
        sums[lane] += g;
        products[lane] = fmaf(g, x[i] - m.mean, products[lane]);
    });
    float offset = centre ? fold_sum(sums) / (float)n : 0;
    float slope = fold_sum(products) / (float)n * m.inverse_deviation * m.inverse_deviation;
    EACH for (size_t i = 0; i < n; i++) {
        dy[i] = fmaf(m.mean - x[i], slope, dy[i] * gain[i] - offset) * m.inverse_deviation;
    }
}
