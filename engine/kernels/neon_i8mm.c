/* The products of bytes with Arm's i8mm. USMMLA multiplies two columns by two rows over eight k, so a
 * register holds the square {c0 r0, c0 r1, c1 r0, c1 r1}, and the totals keep that shape until the end. */
#include "engine/kernels/vector/neon.h"

#include "engine/kernels/vector/walk.h"

enum { ROW_PAIRS = KERNEL_TILE_ROWS / 2, COLUMN_PAIRS = KERNEL_PANEL / 2 };

typedef int32x4_t square_sums[ROW_PAIRS][COLUMN_PAIRS];

/* The eight k of `step` for the four columns of vector `v`, as two pairs of columns. */
KERNEL_INLINE uint32x4x2_t column_pairs(kernel_form form, const char *lines, size_t step, size_t v) {
    const char *line = lines + (form == KERNEL_INT4 ? step : 2 * step) * KERNEL_LINE + v * sizeof(vec);
    uvec first = (uvec)vec_load(line);
    if (form == KERNEL_INT4)
        return vzipq_u32((uint32x4_t)(first & 0x0f0f0f0fU), (uint32x4_t)vshrq_n_u8((uint8x16_t)first, 4));
    return vzipq_u32((uint32x4_t)first, (uint32x4_t)vec_load(line + KERNEL_LINE));
}

/* The word at `offset` in each of two rows' blocks, as {r0, r1, r0, r1}. */
KERNEL_INLINE int32x4_t row_words(const char *const rows[2], size_t offset) {
    return vzip1q_s32((int32x4_t)ivec_broadcast(rows[0] + offset),
                      (int32x4_t)ivec_broadcast(rows[1] + offset));
}

TILE_INLINE void square_block(kernel_form form, size_t pairs, const char *const *rows, size_t offset,
                              const char *lines, square_sums sums) {
    UNROLL for (size_t r = 0; r < pairs; r++) {
        UNROLL for (size_t c = 0; c < COLUMN_PAIRS; c++) sums[r][c] =
            row_words(rows + 2 * r, offset + offsetof(kernel_byte_block, start));
    }
    UNROLL for (size_t step = 0; step < KERNEL_BLOCK / 8; step++) {
        int8x16_t left[ROW_PAIRS];
        UNROLL for (size_t r = 0; r < pairs; r++) {
            left[r] = vcombine_s8(vld1_s8((const int8_t *)rows[2 * r] + offset + 8 * step),
                                  vld1_s8((const int8_t *)rows[2 * r + 1] + offset + 8 * step));
        }
        UNROLL for (size_t c = 0; c < COLUMN_PAIRS; c++) {
            uint8x16_t w = (uint8x16_t)column_pairs(form, lines, step, c / 2).val[c % 2];
            UNROLL for (size_t r = 0; r < pairs; r++) sums[r][c] = vusmmlaq_s32(sums[r][c], w, left[r]);
        }
    }
}

/* An odd last row is taken twice. */
TILE_INLINE void square_tile(kernel_form form, size_t pairs, size_t count, const kernel_product *p,
                             tile_place *at) {
    const char *rows[KERNEL_TILE_ROWS];
    float *c[KERNEL_TILE_ROWS];
    volatile vec totals[ROW_PAIRS][COLUMN_PAIRS];
    UNROLL for (size_t r = 0; r < 2 * pairs; r++) {
        rows[r] = at->a + kernel_min(r, count - 1) * p->a_row * 4;
        c[r] = at->c + kernel_min(r, count - 1) * at->c_row;
    }
    UNROLL for (size_t r = 0; r < pairs; r++) {
        UNROLL for (size_t j = 0; j < COLUMN_PAIRS; j++) {
            const float *even = c[2 * r] + 2 * j, *odd = c[2 * r + 1] + 2 * j;
            totals[r][j] = p->accumulate ? (vec){even[0], odd[0], even[1], odd[1]} : (vec){0};
        }
    }
    size_t twice = p->form == KERNEL_INT8_FINE;
    for (size_t block = 0; block < p->k / KERNEL_BLOCK << twice; block++) {
        size_t k = (block >> twice) * KERNEL_BLOCK, offset = block * sizeof(kernel_byte_block);
        const char *lines = weight_line(form, at->b, k);
        if (block % (2 << twice) == 0)
            walk_prefetch_group(form, 1, p, weight_scale_line(form, at->b, k), at->a + offset, at);
        square_sums sums;
        square_block(form, pairs, rows, offset, lines, sums);
        UNROLL for (size_t j = 0; j < COLUMN_PAIRS; j++) {
            float32x4_t scales = (float32x4_t)weight_scales(form, at->b, k, j / 2);
            vec doubled = (vec)vzipq_f32(scales, scales).val[j % 2];
            UNROLL for (size_t r = 0; r < pairs; r++) {
                vec scale =
                    (vec)row_words(rows + 2 * r, offset + offsetof(kernel_byte_block, scale)) * doubled;
                totals[r][j] = vec_fma((vec)vcvtq_f32_s32(sums[r][j]), scale, totals[r][j]);
            }
        }
    }
    UNROLL for (size_t r = 0; r < pairs; r++) {
        UNROLL for (size_t v = 0; v < PANEL_VECS; v++) {
            float32x4x2_t parted =
                vuzpq_f32((float32x4_t)totals[r][2 * v], (float32x4_t)totals[r][2 * v + 1]);
            vst1q_f32(c[2 * r] + v * VEC_WIDTH, parted.val[0]);
            vst1q_f32(c[2 * r + 1] + v * VEC_WIDTH, parted.val[1]);
        }
    }
}

TILE_INLINE size_t square_any(kernel_form form, size_t rows, const kernel_product *p, tile_place *at) {
    if (rows <= 4)
        square_tile(form, 2, rows, p, at);
    else
        square_tile(form, 3, rows, p, at);
    return 1;
}

static size_t tile_int8(size_t rows, size_t left, const kernel_product *p, tile_place *at) {
    (void)left;
    return square_any(KERNEL_INT8, rows, p, at);
}

static size_t tile_int4(size_t rows, size_t left, const kernel_product *p, tile_place *at) {
    (void)left;
    return square_any(KERNEL_INT4, rows, p, at);
}

/* Under four rows, the squares would be part empty and the interleaving of weights would not pay. */
static void multiply_bytes(const kernel_product *p) {
    if (p->m < 4)
        kernel_neon_dot.multiply_bytes(p);
    else
        tile_walk(p->form == KERNEL_INT4 ? tile_int4 : tile_int8, KERNEL_TILE_ROWS, p);
}

const kernel_extension kernel_neon_i8mm = {multiply_bytes, "usmmla", NULL, NULL};
