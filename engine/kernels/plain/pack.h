/* Packing frozen weights. Follows convert.h and sums.h. */

/* ---- int8. A block's scales are floats that bf16 holds exactly, one for each column. ---- */

/* The least scales that clip nothing: no weight and, with `limit_pairs`, no sum of a pair. */
static void least_scales(const float *values, size_t stride, bool limit_pairs, float *scales) {
    int32_t top[KERNEL_PANEL] = {0};
    for (size_t k = 0; k < KERNEL_BLOCK; k += 2) {
        const float *even = values + k * stride;
        EACH for (size_t j = 0; j < KERNEL_PANEL; j++) {
            float odd = even[stride + j];
            float pair = choose(limit_pairs, even[j] + odd, 0.0F);
            top[j] = larger_magnitude(pair, larger_magnitude(odd, larger_magnitude(even[j], top[j])));
        }
    }
    EACH for (size_t j = 0; j < KERNEL_PANEL; j++) {
        float peak = larger(float_from_bits((uint32_t)top[j]), QUANTIZE_FLOOR);
        uint32_t bits = (float_bits(peak / 127.0F) + 0xffffU) & FLOAT_HIGH_HALF;
        scales[j] = choose(top[j] < (int32_t)FLOAT_INFINITY, float_from_bits(bits), NAN);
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

KERNEL_INLINE uint32_t weight_byte(float value, float inverse) {
    return float_bits(fmaf(value, inverse, ROUNDER)) & 0xffU;
}

static void quantize_weights(const float *values, size_t stride, const float *scales, uint32_t *lines) {
    float inverse[KERNEL_PANEL];
    EACH for (size_t j = 0; j < KERNEL_PANEL; j++) inverse[j] = 1.0F / scales[j];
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

static void pack_int8(const float *values, size_t stride, bool head, uint32_t *group) {
    float scales[2][KERNEL_PANEL];
    for (size_t block = 0; block < 2; block++) {
        const float *rows = values + block * KERNEL_BLOCK * stride;
        least_scales(rows, stride, !head, scales[block]);
        if (head)
            fit_steady_inputs(rows, stride, scales[block]);
        quantize_weights(rows, stride, scales[block], group + (1 + block * KERNEL_BLOCK / 4) * KERNEL_PANEL);
    }
    EACH for (size_t j = 0; j < KERNEL_PANEL; j++) group[j] =
        float_bits(scales[1][j]) | float_bits(scales[0][j]) >> 16;
}

static void pack_head(const float *values, size_t stride, void *group) {
    pack_int8(values, stride, true, group);
}

/* ---- Any form ---- */

static void pack(kernel_form form, const float *values, size_t stride, void *group) {
    if (form == KERNEL_INT8) {
        pack_int8(values, stride, false, group);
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
