/* The product in register tiles of up to KERNEL_TILE_ROWS rows and MAX_TILE_PANELS panels.
 *
 * The includer defines tile_term(form, p, b, quad, i, v), the right operand of term quad + i, and
 * tile_multiply_add(a, b, sum). A term's left operand is four bytes. Sizes and forms are constants
 * wherever these functions are inlined, so each case compiles to straight code on registers.
 */
#include "engine/kernels/vector/walk.h"

/* All but the first promise that b's lines are consecutive, and a's rows or terms, which frees registers. */
typedef enum {
    TILE_STRIDED,
    TILE_TRANSPOSED, /* a's rows are; in the next two, its terms */
    TILE_BLOCKED,    /* b is in the cache, and the next b is fetched meanwhile */
    TILE_STREAMED    /* b comes from memory, and is read once */
} tile_kind;

typedef vec tile_sums[KERNEL_TILE_ROWS][MAX_TILE_PANELS * PANEL_VECS];

TILE_INLINE void tile_step(kernel_form form, size_t rows, size_t panels, const kernel_product *p,
                           const char *a, const char *b, size_t quad, size_t i, tile_sums sums) {
    vec right[MAX_TILE_PANELS * PANEL_VECS];
    UNROLL for (size_t v = 0; v < panels * PANEL_VECS; v++) {
        right[v] = tile_term(form, p, b + v / PANEL_VECS * p->b_panel, quad, i, v % PANEL_VECS);
    }
    UNROLL for (size_t r = 0; r < rows; r++) {
        vec left = vec_broadcast(a + (r * p->a_row + (quad + i) * p->a_step) * 4);
        UNROLL for (size_t v = 0; v < panels * PANEL_VECS; v++) {
            sums[r][v] = tile_multiply_add(left, right[v], sums[r][v]);
        }
    }
}

TILE_INLINE void tile_prefetch_stream(kernel_form form, size_t panels, const kernel_product *p, const char *b,
                                      size_t quad) {
    size_t lines = form == KERNEL_F32 ? 4 : 2;
    const char *line = b + quad / 4 * lines * KERNEL_LINE;
    UNROLL for (size_t panel = 0; panel < panels; panel++) {
        UNROLL for (size_t i = 0; i < lines; i++)
            prefetch_stream(line + panel * p->b_panel + i * KERNEL_LINE, panels);
    }
}

TILE_INLINE void tile(kernel_form form, tile_kind kind, size_t rows, size_t panels,
                      const kernel_product *product, tile_place *at) {
    kernel_product p = *product;
    if (kind == TILE_TRANSPOSED)
        p.a_row = 1;
    else if (kind != TILE_STRIDED)
        p.a_step = 1;
    if (kind != TILE_STRIDED)
        p.b_step = KERNEL_LINE;
    prefetch_cursor cursor = at->prefetch;
    const char *a = at->a;
    const char *b = at->b;
    const char *next_rows = at->next_rows;
    tile_sums sums;
    UNROLL for (size_t r = 0; r < rows; r++) {
        UNROLL for (size_t v = 0; v < panels * PANEL_VECS; v++) {
            sums[r][v] = p.accumulate ? vec_load(at->c + r * at->c_row + v * VEC_WIDTH) : (vec){0};
        }
    }
    size_t quad = 0;
    for (; quad + 4 <= p.k; quad += 4) {
        if (kind == TILE_STREAMED) {
            tile_prefetch_stream(form, panels, &p, b, quad);
        } else {
            prefetch_line(&cursor, &product->prefetch);
            if (kind == TILE_BLOCKED) {
                __builtin_prefetch(next_rows + quad * 4, 0, 2);
                __builtin_prefetch(next_rows + (p.a_row + quad) * 4, 0, 2);
            }
        }
        UNROLL for (size_t i = 0; i < 4; i++) tile_step(form, rows, panels, &p, a, b, quad, i, sums);
    }
    _Pragma("GCC unroll 1") for (size_t i = 0; quad + i < p.k; i++) {
        tile_step(form, rows, panels, &p, a, b, quad, i, sums);
    }
    UNROLL for (size_t r = 0; r < rows; r++) {
        UNROLL for (size_t v = 0; v < panels * PANEL_VECS; v++) {
            vec_store(at->c + r * at->c_row + v * VEC_WIDTH, sums[r][v]);
        }
    }
    at->prefetch = cursor;
}

/* Runs the widest tile that fits the registers and the panels `left`. Returns its panels. */
TILE_INLINE size_t tile_widest(kernel_form form, tile_kind kind, size_t rows, size_t left,
                               const kernel_product *p, tile_place *at) {
    if (rows * PANEL_VECS * 4 <= VEC_ACCUMULATORS && left >= 4) {
        tile(form, kind, rows, 4, p, at);
        return 4;
    }
    if (rows * PANEL_VECS * 2 < VEC_ACCUMULATORS && left >= 2) {
        tile(form, kind, rows, 2, p, at);
        return 2;
    }
    tile(form, kind, rows, 1, p, at);
    return 1;
}

TILE_INLINE size_t tile_any(kernel_form form, tile_kind kind, size_t rows, size_t left,
                            const kernel_product *p, tile_place *at) {
    switch (rows) {
    case 1: return tile_widest(form, kind, 1, left, p, at);
    case 2: return tile_widest(form, kind, 2, left, p, at);
    case 3: return tile_widest(form, kind, 3, left, p, at);
    case 4: return tile_widest(form, kind, 4, left, p, at);
    case 5: return tile_widest(form, kind, 5, left, p, at);
    default: return tile_widest(form, kind, KERNEL_TILE_ROWS, left, p, at);
    }
}
