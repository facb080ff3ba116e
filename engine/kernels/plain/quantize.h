/* The limits of integer operands, and quantising the left one.
 *
 * By Cauchy-Schwarz a sum of products is at most the product of the operands' L2 norms. Scales keep those so
 * low that an INT16 block's sum fits 32 bits, and that each half of a byte block's (k % 4 < 2, and the rest)
 * fits 16. Partial sums may then wrap around, and x86 adds VPMADDUBSW's results as they are, widening once a
 * block. That instruction saturates, so two neighbours of the left operand sum to at most 128 in magnitude.
 *
 * The including set defines measure_block and round_block first, as scalar.c describes them.
 */
#include "engine/kernels/plain/functions.h"
#include "engine/kernels/weight.h"

#include <string.h>

/* Before rounding, which adds at most sqrt(terms) / 2 to a norm: 46,339^2 < 2^31, 181^2 and 127 * 258 < 2^15.
 */
#define WORD_NORM 46335.0F
#define BYTE_NORM 179.0F
#define FINE_LEFT_NORM 125.0F
#define FINE_WEIGHT_NORM 256.0F

/* The least scale. A value whose square underflows, and so escapes the norm, then rounds to zero. */
#define SCALE_FLOOR 0x1p-56F

/* The least scale that brings the magnitude `top` within `most`, and a norm within `norm`. */
KERNEL_INLINE float least_scale(int32_t top, float most, float squares, float norm) {
    int32_t bits =
        larger_magnitude(float_from_bits((uint32_t)top) * (1 / most), (int32_t)float_bits(SCALE_FLOOR));
    return float_from_bits((uint32_t)larger_magnitude(sqrtf(squares) * (1 / norm), bits));
}

/* Each step runs over several blocks before the next, so that their roots and divisions overlap. */
enum { QUANTIZE_RUN = 8 };

typedef struct {
    int32_t top[QUANTIZE_RUN];
    float squares[QUANTIZE_RUN], scale[QUANTIZE_RUN], inverse[QUANTIZE_RUN];
} block_run;

KERNEL_INLINE void choose_scales(const float *x, size_t blocks, bool bytes, float norm, block_run *run) {
    EACH for (size_t i = 0; i < QUANTIZE_RUN; i++) run->squares[i] = (float)(run->top[i] = 0);
    for (size_t b = 0; b < blocks; b++) {
        float halves[2];
        run->top[b] = measure_block(x + b * (bytes ? KERNEL_BLOCK : KERNEL_GROUP), bytes, halves);
        run->squares[b] = bytes ? larger(halves[0], halves[1]) : halves[0] + halves[1];
    }
    EACH for (size_t i = 0; i < QUANTIZE_RUN; i++) {
        run->scale[i] = least_scale(run->top[i], bytes ? INT8_MAX : INT16_MAX, run->squares[i], norm);
        run->inverse[i] = 1 / run->scale[i];
    }
}

static void quantize_words(const float *restrict x, size_t blocks, kernel_word_block *restrict y) {
    block_run run;
    choose_scales(x, blocks, false, WORD_NORM, &run);
    for (size_t b = 0; b < blocks; b++, x += KERNEL_GROUP) {
        EACH for (size_t i = 0; i < KERNEL_GROUP; i++) y[b].values[i] =
            (int16_t)nearest_integer(x[i], run.inverse[b]);
        y[b].scale = run.scale[b];
    }
}

/* The blocks go `step` apart. */
static void quantize_bytes(kernel_form form, const float *restrict x, size_t blocks,
                           kernel_byte_block *restrict y, size_t step) {
    block_run run;
    choose_scales(x, blocks, true, form == KERNEL_INT8_FINE ? FINE_LEFT_NORM : BYTE_NORM, &run);
    for (size_t b = 0; b < blocks; b++, x += KERNEL_BLOCK, y += step) {
        uint32_t halves[2];
        round_block(x, run.inverse[b], y->values, halves);
        for (size_t half = 0; half < 2; half++)
            y->half_starts[half] = (uint16_t)(halves[half] *= (uint32_t)-weight_bias(form));
        y->start = (int32_t)(halves[0] + halves[1]);
        y->scale = run.scale[b];
    }
}

static void quantize_twice(const float *x, size_t blocks, kernel_byte_block *y) {
    float lost[QUANTIZE_RUN * KERNEL_BLOCK];
    quantize_bytes(KERNEL_INT8_FINE, x, blocks, y, 2);
    for (size_t b = 0; b < blocks; b++) {
        const kernel_byte_block *first = &y[2 * b];
        EACH for (size_t i = 0; i < KERNEL_BLOCK; i++) lost[b * KERNEL_BLOCK + i] =
            fmaf(first->values[i], -first->scale, x[b * KERNEL_BLOCK + i]);
    }
    quantize_bytes(KERNEL_INT8_FINE, lost, blocks, y + 1, 2);
}

static void quantize(kernel_form form, const float *x, void *blocks, size_t n) {
    size_t depth = kernel_block_depth(form);
    for (size_t done = 0, count; done < n; done += count * depth) {
        float padded[KERNEL_GROUP];
        const float *from = x + done;
        void *to = (char *)blocks + kernel_left_bytes(form, done);
        count = kernel_min((n - done) / depth, QUANTIZE_RUN);
        if (count == 0) {
            from = memcpy(memset(padded, 0, sizeof padded), from, (n - done) * sizeof *x);
            count = 1;
        }
        if (form == KERNEL_INT16)
            quantize_words(from, count, to);
        else if (form == KERNEL_INT8_FINE)
            quantize_twice(from, count, to);
        else
            quantize_bytes(form, from, count, to, 1);
    }
}
