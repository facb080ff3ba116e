/* Packing frozen weights. Follows convert.h and sums.h. A block's scales are one for each column. */
#include "engine/kernels/plain/quantize.h"

/* ---- int16 and int8 ---- */

/* The least scales that clip nothing and keep the norms within their limit. int8's are bf16 values. */
KERNEL_INLINE void least_scales(kernel_form form, const float *values, size_t stride, float *scales) {
    int32_t top[KERNEL_PANEL] = {0};
    float squares[2][KERNEL_PANEL] = {0};
    for (size_t k = 0; k < kernel_block_depth(form); k++) {
        const float *w = values + k * stride;
        float *half = squares[form != KERNEL_INT16 && k % 4 >= 2];
        EACH for (size_t j = 0; j < KERNEL_PANEL; j++) {
            top[j] = larger_magnitude(w[j], top[j]);
            half[j] = fmaf(w[j], w[j], half[j]);
        }
    }
    float norm = form == KERNEL_INT16 ? WORD_NORM : form == KERNEL_INT8 ? BYTE_NORM : FINE_WEIGHT_NORM;
    uint32_t dropped = form == KERNEL_INT16 ? 0 : ~FLOAT_HIGH_HALF;
    EACH for (size_t j = 0; j < KERNEL_PANEL; j++) {
        float scale = least_scale(top[j], form == KERNEL_INT16 ? INT16_MAX : INT8_MAX,
                                  larger(squares[0][j], squares[1][j]), norm);
        scales[j] = choose(scale < INFINITY, float_from_bits((float_bits(scale) + dropped) & ~dropped), NAN);
    }
}

static void pack_words(const float *values, size_t stride, uint32_t *group) {
    float scales[KERNEL_PANEL], inverse[KERNEL_PANEL];
    least_scales(KERNEL_INT16, values, stride, scales);
    memcpy(group, scales, sizeof scales);
    EACH for (size_t j = 0; j < KERNEL_PANEL; j++) inverse[j] = 1 / scales[j];
    for (size_t k = 0; k < KERNEL_GROUP; k += 2) {
        const float *w = values + k * stride;
        EACH for (size_t j = 0; j < KERNEL_PANEL; j++) {
            group[(1 + k / 2) * KERNEL_PANEL + j] = (uint16_t)nearest_integer(w[j], inverse[j]) |
                                                    (uint32_t)nearest_integer(w[stride + j], inverse[j])
                                                        << 16;
        }
    }
}

/* How much one input's weights vary from column to column. */
static float spread_of(const float *row) {
    float lanes[KERNEL_LANES];
    memcpy(lanes, row, sizeof lanes);
    float mean = fold_sum(lanes) / KERNEL_PANEL;
    EACH for (size_t j = 0; j < KERNEL_PANEL; j++) lanes[j] = (row[j] - mean) * (row[j] - mean);
    return fold_sum(lanes);
}

/* An input whose weights hardly vary from one token to the next is one that the model makes huge: GPT-2
 * has three, and the rounding of their weights alone would cost it 2% of perplexity. So where a block
 * has such inputs, each column takes whichever of the next few scales fits them best. */
static void fit_steady_inputs(const float *values, size_t stride, float *scales) {
    enum { STEADY_RATIO = 16, CANDIDATES = 16 };
    float spreads[KERNEL_BLOCK];
    float usual = 0;
    for (size_t k = 0; k < KERNEL_BLOCK; k++) {
        spreads[k] = spread_of(values + k * stride);
        usual += spreads[k] / KERNEL_BLOCK;
    }
    size_t steady[KERNEL_BLOCK];
    size_t count = 0;
    for (size_t k = 0; k < KERNEL_BLOCK; k++)
        if (spreads[k] * STEADY_RATIO < usual)
            steady[count++] = k;

    float trial[KERNEL_PANEL];
    float least[KERNEL_PANEL];
    memcpy(trial, scales, sizeof trial);
    for (size_t j = 0; j < KERNEL_PANEL; j++)
        least[j] = INFINITY;
    for (int candidate = 0; count > 0 && candidate < CANDIDATES; candidate++) {
        float errors[KERNEL_PANEL] = {0};
        for (size_t i = 0; i < count; i++) {
            const float *w = values + steady[i] * stride;
            float importance = 1.0F / fmaf(usual, 0x1p-20F, spreads[steady[i]]);
            EACH for (size_t j = 0; j < KERNEL_PANEL; j++) {
                float error = fmaf(w[j] / trial[j] + ROUNDER - ROUNDER, trial[j], -w[j]);
                errors[j] = fmaf(error * error, importance, errors[j]);
            }
        }
        EACH for (size_t j = 0; j < KERNEL_PANEL; j++) {
            scales[j] = choose(errors[j] < least[j], trial[j], scales[j]);
            least[j] = choose(errors[j] < least[j], errors[j], least[j]);
            trial[j] = float_from_bits(float_bits(trial[j]) + 0x10000U);
        }
    }
}

/* ---- int4 ---- */

KERNEL_INLINE int32_t nearest_nibble(float value, float inverse) {
    int32_t q = nearest_integer(value, inverse);
    return q < -8 ? -8 : q > 7 ? 7 : q;
}

/* A scale has the sign that sends the block's largest weight to about -8, the end with a level more. Each
 * candidate's integers q have a least-squares scale, sum(w q) / sum(q q), and the closest fit is taken. */
static void fit_nibbles(const float *values, size_t stride, float *scales) {
    enum { CANDIDATES = 9 };
    float extreme[KERNEL_PANEL] = {0}, best[KERNEL_PANEL] = {0};
    for (size_t k = 0; k < KERNEL_BLOCK; k++) {
        const float *w = values + k * stride;
        EACH for (size_t j = 0; j < KERNEL_PANEL; j++) extreme[j] =
            choose(larger_magnitude(w[j], 0) > larger_magnitude(extreme[j], 0), w[j], extreme[j]);
    }
    EACH for (size_t j = 0; j < KERNEL_PANEL; j++) scales[j] =
        choose(fabsf(extreme[j]) < INFINITY, 1.0F, NAN) * SCALE_FLOOR;
    for (int candidate = 0; candidate < CANDIDATES; candidate++) {
        float inverse[KERNEL_PANEL], agreement[KERNEL_PANEL] = {0}, squares[KERNEL_PANEL] = {0};
        EACH for (size_t j = 0; j < KERNEL_PANEL; j++) inverse[j] =
            (-7.0F - 0.2F * (float)candidate) / extreme[j];
        for (size_t k = 0; k < KERNEL_BLOCK; k++) {
            const float *w = values + k * stride;
            EACH for (size_t j = 0; j < KERNEL_PANEL; j++) {
                float q = (float)nearest_nibble(w[j], inverse[j]);
                agreement[j] = fmaf(w[j], q, agreement[j]);
                squares[j] = fmaf(q, q, squares[j]);
            }
        }
        EACH for (size_t j = 0; j < KERNEL_PANEL; j++) {
            float scale = agreement[j] / squares[j], fit = scale * agreement[j];
            bool better = (fit > best[j]) & (fabsf(scale) >= SCALE_FLOOR) & (scales[j] == scales[j]);
            scales[j] = choose(better, float_from_bits(bf16_round_bits(scale)), scales[j]);
            best[j] = choose(better, fit, best[j]);
        }
    }
}

/* ---- Any form ---- */

KERNEL_INLINE void write_bytes(bool nibbles, const float *values, size_t stride, const float *scales,
                               uint32_t *lines) {
    float inverse[KERNEL_PANEL];
    EACH for (size_t j = 0; j < KERNEL_PANEL; j++) inverse[j] = 1 / scales[j];
    size_t terms = nibbles ? 8 : 4;
    for (size_t k = 0; k < KERNEL_BLOCK; k += terms) {
        uint32_t cells[KERNEL_PANEL] = {0};
        for (size_t i = 0; i < terms; i++) {
            const float *w = values + (k + i) * stride;
            EACH for (size_t j = 0; j < KERNEL_PANEL; j++) {
                uint32_t biased = nibbles ? (uint32_t)nearest_nibble(w[j], inverse[j]) + 8
                                          : (uint32_t)nearest_integer(w[j], inverse[j]) + 128;
                cells[j] |= (biased & 0xffU) << (i % 4 * 8 + (i & 4));
            }
        }
        memcpy(lines + k / terms * KERNEL_PANEL, cells, sizeof cells);
    }
}

static void pack_bytes(kernel_form form, const float *values, size_t stride, uint32_t *group) {
    float scales[2][KERNEL_PANEL];
    for (size_t block = 0; block < 2; block++) {
        const float *rows = values + block * KERNEL_BLOCK * stride;
        uint32_t *lines = (uint32_t *)weight_line(form, group, block * KERNEL_BLOCK);
        if (form == KERNEL_INT4) {
            fit_nibbles(rows, stride, scales[block]);
            write_bytes(true, rows, stride, scales[block], lines);
            continue;
        }
        least_scales(form == KERNEL_INT8 ? KERNEL_INT8 : KERNEL_INT8_FINE, rows, stride, scales[block]);
        if (form == KERNEL_INT8_FINE)
            fit_steady_inputs(rows, stride, scales[block]);
        write_bytes(false, rows, stride, scales[block], lines);
    }
    EACH for (size_t j = 0; j < KERNEL_PANEL; j++) group[j] =
        float_bits(scales[1][j]) | float_bits(scales[0][j]) >> 16;
}

static void pack(kernel_form form, const float *values, size_t stride, void *group) {
    if (form == KERNEL_INT16) {
        pack_words(values, stride, group);
        return;
    }
    if (kernel_is_integer(form)) {
        pack_bytes(form, values, stride, group);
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
