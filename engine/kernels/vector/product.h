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
DEFINE_TILE(tile_transposed, KERNEL_F32, TILE_TRANSPOSED)
DEFINE_TILE(tile_blocked, KERNEL_F32, TILE_BLOCKED)
DEFINE_TILE(tile_f32, KERNEL_F32, TILE_STREAMED)
DEFINE_TILE(tile_bf16, KERNEL_BF16, TILE_STREAMED)
DEFINE_TILE(tile_f16, KERNEL_F16, TILE_STREAMED)

static void multiply_f32(const kernel_product *p) {
    if (p->a_step != 1 || p->b_step != KERNEL_LINE)
        tile_walk(p->a_row == 1 && p->b_step == KERNEL_LINE ? tile_transposed : tile_strided,
                  KERNEL_TILE_ROWS, p);
    else
        tile_walk(p->m > KERNEL_TILE_ROWS ? tile_blocked : tile_f32, KERNEL_TILE_ROWS, p);
}

static void multiply_bf16(const kernel_product *p) {
    tile_walk(tile_bf16, KERNEL_TILE_ROWS, p);
}

static void multiply_f16(const kernel_product *p) {
    tile_walk(tile_f16, KERNEL_TILE_ROWS, p);
}
