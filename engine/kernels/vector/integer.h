/* The integer products, in tiles of up to INTEGER_ROWS rows by INTEGER_PANELS panels. A block's exact sums
 * fill the registers, and the running totals stay in memory.
 *
 * The includer defines vec_dot2(sum, w, a), which adds to each lane the products of w's two words with a's;
 * vec_dot4, the same for w's four unsigned bytes and a's signed ones; and BYTE_SUMS, how that one sums.
 */
#include "engine/kernels/vector/walk.h"

enum { INTEGER_VECS = INTEGER_PANELS * PANEL_VECS, LINES_UNROLLED = KERNEL_BLOCK / 4 };

typedef ivec exact_sums[INTEGER_ROWS][INTEGER_VECS];
typedef volatile vec running_totals[INTEGER_ROWS][INTEGER_VECS];

/* Step `step` of a block whose first line is `lines`: two k of words, or four of bytes. */
KERNEL_INLINE ivec integer_weights(kernel_form form, const kernel_product *p, const char *lines, size_t step,
                                   size_t v) {
    if (form == KERNEL_INT4)
        return (ivec)((uvec)panels_load(p, lines + step / 2 * KERNEL_LINE, v) >> step % 2 * 4 & 0x0f0f0f0fU);
    uvec cells = (uvec)panels_load(p, lines + step * KERNEL_LINE, v);
    return (ivec)(form == KERNEL_INT8 && BYTE_SUMS == SUMS_SIGNED ? cells ^ 0x80808080U : cells);
}

KERNEL_INLINE ivec integer_start(kernel_form form, const char *block) {
    static const size_t offsets[] = {[SUMS_WHOLE] = offsetof(kernel_byte_block, start),
                                     [SUMS_HALVES] = offsetof(kernel_byte_block, half_starts),
                                     [SUMS_SIGNED] = offsetof(kernel_byte_block, start)};
    if (form == KERNEL_INT16 || (form == KERNEL_INT8 && BYTE_SUMS == SUMS_SIGNED))
        return (ivec){0};
    return ivec_broadcast(block + offsets[BYTE_SUMS]);
}

TILE_INLINE void integer_block(kernel_form form, size_t rows, size_t vecs, const kernel_product *p,
                               const char *const *a, const char *lines, exact_sums sums) {
    UNROLL for (size_t r = 0; r < rows; r++) {
        UNROLL for (size_t v = 0; v < vecs; v++) sums[r][v] = integer_start(form, a[r]);
    }
    size_t steps = form == KERNEL_INT16 ? KERNEL_GROUP / 2 : KERNEL_BLOCK / 4;
    _Pragma("GCC unroll 1") for (size_t first = 0; first < steps; first += LINES_UNROLLED) {
        UNROLL for (size_t i = 0; i < LINES_UNROLLED; i++) {
            ivec w[INTEGER_VECS];
            UNROLL for (size_t v = 0; v < vecs; v++) w[v] =
                integer_weights(form, p, lines + first * KERNEL_LINE, i, v);
            UNROLL for (size_t r = 0; r < rows; r++) {
                ivec left = ivec_broadcast(a[r] + (first + i) * 4);
                UNROLL for (size_t v = 0; v < vecs; v++) sums[r][v] = form == KERNEL_INT16
                                                                          ? vec_dot2(sums[r][v], w[v], left)
                                                                          : vec_dot4(sums[r][v], w[v], left);
            }
        }
    }
}

/* Adds the block at `k` of a group, and moves each row of `a` on to its next. */
TILE_INLINE void integer_add_block(kernel_form form, size_t rows, size_t vecs, const kernel_product *p,
                                   const char **a, const char *group, size_t k, running_totals totals) {
    exact_sums sums;
    integer_block(form, rows, vecs, p, a,
                  weight_line(form, group, 0) +
                      k / KERNEL_BLOCK * (kernel_panel_bytes(form, KERNEL_GROUP) - KERNEL_LINE) / 2,
                  sums);
    vec scales[INTEGER_VECS];
    UNROLL for (size_t v = 0; v < vecs; v++) scales[v] =
        weight_scales(form, group + v / PANEL_VECS * p->b_panel, k & KERNEL_BLOCK, v % PANEL_VECS);
    size_t scale_at =
        form == KERNEL_INT16 ? offsetof(kernel_word_block, scale) : offsetof(kernel_byte_block, scale);
    UNROLL for (size_t r = 0; r < rows; r++) {
        vec scale = vec_broadcast(a[r] + scale_at);
        UNROLL for (size_t v = 0; v < vecs; v++) {
            ivec exact = form == KERNEL_INT16 ? sums[r][v] : vec_whole_sums(sums[r][v]);
            totals[r][v] = vec_fma(__builtin_convertvector(exact, vec), scale * scales[v], totals[r][v]);
        }
        a[r] = own_register(a[r] + kernel_left_bytes(form, kernel_block_depth(form)));
    }
}

TILE_INLINE void integer_tile(kernel_form form, size_t rows, size_t panels, const kernel_product *product,
                              tile_place *at) {
    kernel_product p = *product;
    size_t vecs = panels * PANEL_VECS, twice = form == KERNEL_INT8 && p.form == KERNEL_INT8_FINE;
    const char *a[INTEGER_ROWS], *group = at->b;
    running_totals totals;
    UNROLL for (size_t r = 0; r < rows; r++) {
        a[r] = at->a + r * p.a_row * 4;
        UNROLL for (size_t v = 0; v < vecs; v++) totals[r][v] =
            p.accumulate ? vec_load(at->c + r * at->c_row + v * VEC_WIDTH) : (vec){0};
    }
    for (size_t first = 0; first < p.k;
         first += KERNEL_GROUP, group += kernel_panel_bytes(form, KERNEL_GROUP)) {
        walk_prefetch_group(form, panels, product, group, a[0], at);
        size_t blocks =
            form == KERNEL_INT16 ? 1 : kernel_min(p.k - first, KERNEL_GROUP) / KERNEL_BLOCK << twice;
        _Pragma("GCC unroll 1") for (size_t block = 0; block < blocks; block++) {
            integer_add_block(form, rows, vecs, &p, a, group, (block >> twice) * KERNEL_BLOCK, totals);
        }
    }
    UNROLL for (size_t r = 0; r < rows; r++) {
        UNROLL for (size_t v = 0; v < vecs; v++)
            vec_store(at->c + r * at->c_row + v * VEC_WIDTH, totals[r][v]);
    }
}

TILE_INLINE size_t integer_widest(kernel_form form, size_t rows, size_t left, const kernel_product *p,
                                  tile_place *at) {
    if (left >= INTEGER_PANELS) {
        integer_tile(form, rows, INTEGER_PANELS, p, at);
        return INTEGER_PANELS;
    }
    if (INTEGER_PANELS > 1)
        integer_tile(form, rows, 1, p, at);
    return 1;
}

TILE_INLINE size_t integer_any(kernel_form form, size_t rows, size_t left, const kernel_product *p,
                               tile_place *at) {
    switch (rows) {
    case 1: return integer_widest(form, 1, left, p, at);
    case 2: return integer_widest(form, 2, left, p, at);
    case 3: return integer_widest(form, 3, left, p, at);
    case 4: return integer_widest(form, 4, left, p, at);
    case 5: return integer_widest(form, kernel_min(5, INTEGER_ROWS), left, p, at);
    default: return integer_widest(form, INTEGER_ROWS, left, p, at);
    }
}

static size_t tile_int16(size_t rows, size_t left, const kernel_product *p, tile_place *at) {
    return integer_any(KERNEL_INT16, rows, left, p, at);
}

static size_t tile_int8(size_t rows, size_t left, const kernel_product *p, tile_place *at) {
    return integer_any(KERNEL_INT8, rows, left, p, at);
}

static size_t tile_int4(size_t rows, size_t left, const kernel_product *p, tile_place *at) {
    return integer_any(KERNEL_INT4, rows, left, p, at);
}

static inline void multiply_words(const kernel_product *p) {
    tile_walk(tile_int16, INTEGER_ROWS, p);
}

static void multiply_bytes(const kernel_product *p) {
    tile_walk(p->form == KERNEL_INT4 ? tile_int4 : tile_int8, INTEGER_ROWS, p);
}
