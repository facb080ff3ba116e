/* The reference set: each output by its definition, with no tiles and no vectors. */
#include "engine/kernels/plain/functions.h"
#include "engine/kernels/weight.h"

#include <math.h>

static const char *panel_of(const kernel_product *p, size_t column) {
    return (const char *)p->b + column / KERNEL_PANEL * p->b_panel;
}

static inline void multiply(kernel_form form, const kernel_product *p) {
    for (size_t i = 0; i < p->m; i++) {
        const float *a = (const float *)p->a + i * p->a_row;
        for (size_t j = 0; j < p->n; j++) {
            const char *panel = panel_of(p, j);
            float sum = p->accumulate ? p->c[i * p->c_row + j] : 0;
            for (size_t k = 0; k < p->k; k++) {
                float b = form == KERNEL_F32
                              ? ((const float *)(panel + k * p->b_step))[j % KERNEL_PANEL]
                              : weight_value(form, panel, form == KERNEL_BF16 ? k ^ 1 : k, j % KERNEL_PANEL);
                sum = fmaf(a[k * p->a_step], b, sum);
            }
            p->c[i * p->c_row + j] = sum;
        }
    }
}

static void multiply_f32(const kernel_product *p) {
    multiply(KERNEL_F32, p);
}

static void multiply_bf16(const kernel_product *p) {
    multiply(KERNEL_BF16, p);
}

static void multiply_f16(const kernel_product *p) {
    multiply(KERNEL_F16, p);
}

/* Adds the block of b that starts at `first`, times the left operand's block `a`. */
static float add_block(kernel_form form, const void *a, const char *panel, size_t first, size_t column,
                       float sum) {
    const kernel_word_block *words = a;
    const kernel_byte_block *bytes = a;
    int32_t exact = 0;
    for (size_t k = 0; k < kernel_block_depth(form); k++)
        exact += (form == KERNEL_INT16 ? words->values[k] : bytes->values[k]) *
                 weight_integer(form, panel, first + k, column);
    float scale = form == KERNEL_INT16 ? words->scale : bytes->scale;
    return fmaf((float)exact, scale * weight_scale(form, panel, first, column), sum);
}

static void multiply_integers(kernel_form form, const kernel_product *p) {
    for (size_t i = 0; i < p->m; i++) {
        for (size_t j = 0; j < p->n; j++) {
            float sum = p->accumulate ? p->c[i * p->c_row + j] : 0;
            for (size_t k = 0; k < p->k; k += kernel_block_depth(form)) {
                const char *a = (const char *)p->a + i * p->a_row * 4 + kernel_left_bytes(form, k);
                sum = add_block(form, a, panel_of(p, j), k, j % KERNEL_PANEL, sum);
                if (form == KERNEL_INT8_FINE)
                    sum = add_block(form, a + sizeof(kernel_byte_block), panel_of(p, j), k, j % KERNEL_PANEL,
                                    sum);
            }
            p->c[i * p->c_row + j] = sum;
        }
    }
}

static void multiply_bytes(const kernel_product *p) {
    multiply_integers(p->form, p);
}

static void multiply_words(const kernel_product *p) {
    multiply_integers(KERNEL_INT16, p);
}

static void unpack(const kernel_piece *piece, float *rows, size_t stride) {
    for (size_t k = 0; k < piece->count; k++)
        for (size_t j = 0; j < KERNEL_PANEL; j++)
            rows[(k ^ piece->swap) * stride + j] =
                weight_value(piece->form, piece->panel, piece->first + k, j);
}

static void unpack_transposed(const kernel_piece *piece, float *panels, size_t stride) {
    for (size_t k = 0; k < piece->count; k++)
        for (size_t j = 0; j < KERNEL_PANEL; j++)
            panels[k / KERNEL_PANEL * stride + (j ^ piece->swap) * KERNEL_PANEL + k % KERNEL_PANEL] =
                weight_value(piece->form, piece->panel, piece->first + k, j);
}

static void transpose(const float *const rows[KERNEL_PANEL], size_t count, float *panel) {
    for (size_t k = 0; k < count; k++)
        for (size_t j = 0; j < KERNEL_PANEL; j++)
            panel[k * KERNEL_PANEL + j] = rows[j][k];
}

static void narrow_fp16(const float *x, uint16_t *y, size_t n) {
    for (size_t i = 0; i < n; i++)
        y[i] = fp16_narrow(x[i]);
}

static void widen_fp16(const uint16_t *x, float *y, size_t n) {
    for (size_t i = 0; i < n; i++)
        y[i] = fp16_widen(x[i]);
}

/* Of a left block: the bits of the largest magnitude, for bytes also among the sums of pairs; and the sums of
 * squares of its two halves, from KERNEL_LANES lanes that are folded down to four. */
static int32_t measure_block(const float *x, bool bytes, float halves[2]) {
    float lanes[KERNEL_LANES] = {0};
    int32_t top = 0;
    for (size_t i = 0; i < (bytes ? KERNEL_BLOCK : KERNEL_GROUP); i++) {
        lanes[i % KERNEL_LANES] = fmaf(x[i], x[i], lanes[i % KERNEL_LANES]);
        top = larger_magnitude(x[i], larger_magnitude(bytes ? x[i] + x[i ^ 1] : 0, top));
    }
    for (size_t width = KERNEL_LANES / 2; width >= 4; width /= 2)
        for (size_t i = 0; i < width; i++)
            lanes[i] += lanes[i + width];
    halves[0] = lanes[0] + lanes[1];
    halves[1] = lanes[2] + lanes[3];
    return top;
}

/* A block of bytes, and the sums of its two halves. */
static void round_block(const float *x, float inverse, int8_t *y, uint32_t halves[2]) {
    halves[0] = halves[1] = 0;
    for (size_t i = 0; i < KERNEL_BLOCK; i++) {
        y[i] = (int8_t)nearest_integer(x[i], inverse);
        halves[i % 4 / 2] += (uint32_t)y[i];
    }
}

#include "engine/kernels/plain/table.h"

const kernel_set kernel_set_scalar = KERNEL_TABLE("scalar", "integer", "integer");
