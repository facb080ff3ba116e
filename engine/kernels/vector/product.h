/* Products in fp32, of plain panels and of weights that are widened in registers. */
#include "engine/kernels/vector/weights.h"

KERNEL_INLINE vec tile_term(kernel_form form, const kernel_product *p, const char *b, size_t quad, size_t i,
                            size_t v) {
    if (form == KERNEL_F32)
        return vec_load(b + (quad + i) * p->b_step + v * sizeof(vec));
    return weight_vec(form, b, quad, form == KERNEL_BF16 ? i ^ 1 : i, v);
}

KERNEL_INLINE vec tile_multiply_add(vec a, vec b, vec sum) {
    return vec_fma(a, b, sum);
}

#include "engine/kernels/vector/tiles.h"

#define DEFINE_TILE(name, form, kind)                                                                        \
    static size_t name(size_t rows, size_t left, const kernel_product *p, tile_place *at) {                  \
        return tile_any(form, kind, rows, left, p, at);                                                      \
    }

DEFINE_TILE(tile_strided, KERNEL_F32, TILE_STRIDED)
DEFINE_TILE(tile_blocked, KERNEL_F32, TILE_BLOCKED)
DEFINE_TILE(tile_f32, KERNEL_F32, TILE_STREAMED)
DEFINE_TILE(tile_bf16, KERNEL_BF16, TILE_STREAMED)
DEFINE_TILE(tile_f16, KERNEL_F16, TILE_STREAMED)
DEFINE_TILE(tile_int8, KERNEL_INT8, TILE_STREAMED)

static void multiply_f32(const kernel_product *p) {
    if (p->a_step != 1 || p->b_step != KERNEL_LINE)
        tile_walk(tile_strided, p);
    else
        tile_walk(p->m > KERNEL_TILE_ROWS ? tile_blocked : tile_f32, p);
}

static void multiply_bf16(const kernel_product *p) {
    tile_walk(tile_bf16, p);
}

static void multiply_f16(const kernel_product *p) {
    tile_walk(tile_f16, p);
}

/* One row by an int8 head is a third of decoding, and bound by the widening, so it has a loop of its own.
 * A byte is converted where it stands at the top of its lane, and the scale undoes that exactly. */
enum { ROW_PANELS = VEC_WIDTH > 8 ? 4 : 2, ROW_VECS = ROW_PANELS * PANEL_VECS };

static void int8_row(const kernel_product *p, const char *b, float *c) {
    vec sums[ROW_VECS];
    UNROLL for (size_t v = 0; v < ROW_VECS; v++) sums[v] =
        p->accumulate ? vec_load(c + v * VEC_WIDTH) : (vec){0};
    for (size_t k = 0; k < p->k; k += KERNEL_BLOCK) {
        const char *lines = weight_byte_line(b, k);
        vec scales[ROW_VECS];
        UNROLL for (size_t v = 0; v < ROW_VECS; v++) {
            scales[v] = vec_half(panels_load(p, weight_scale_line(b, k), v), k / KERNEL_BLOCK) * 0x1p-24F;
        }
        _Pragma("GCC unroll 1") for (size_t line = 0; line < KERNEL_BLOCK / 4; line++) {
            prefetch_block_line(p, lines, line, ROW_PANELS);
            UNROLL for (size_t i = 0; i < 4; i++) {
                vec a = vec_broadcast((const float *)p->a + k + line * 4 + i);
                UNROLL for (size_t v = 0; v < ROW_VECS; v++) {
                    ivec top = vec_top_byte((uvec)panels_load(p, lines + line * KERNEL_LINE, v), i);
                    sums[v] = vec_fma(a, __builtin_convertvector(top, vec) * scales[v], sums[v]);
                }
            }
        }
    }
    UNROLL for (size_t v = 0; v < ROW_VECS; v++) vec_store(c + v * VEC_WIDTH, sums[v]);
}

static void multiply_int8(const kernel_product *p) {
    kernel_product rest = *p;
    while (p->m == 1 && p->k % KERNEL_BLOCK == 0 && rest.n >= (size_t)ROW_PANELS * KERNEL_PANEL) {
        int8_row(p, rest.b, rest.c);
        rest.b = (const char *)rest.b + ROW_PANELS * p->b_panel;
        rest.c += ROW_PANELS * KERNEL_PANEL;
        rest.n -= ROW_PANELS * KERNEL_PANEL;
    }
    tile_walk(tile_int8, &rest);
}
