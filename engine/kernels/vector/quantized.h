/* The int8 product.
 *
 * The includer defines vec_dot4(sum, a, w), which adds to each lane the four products of a's bytes with
 * w's; QUANTIZED_BIASED, true if that takes a's bytes as they are stored, biased by 128; and the tile,
 * QUANTIZED_ROWS by QUANTIZED_PANELS. The bias is cancelled by starting each sum from -128 times the sum
 * of the block's weights, which the first tile of a panel works out and leaves for the others.
 */

enum {
    QUANTIZED_VECS = QUANTIZED_PANELS * PANEL_VECS,
    BLOCK_LINES = KERNEL_BLOCK / 4,
    FIRST_TILE_ROWS = 2 /* it needs registers for the sums of the weights */
};

typedef struct {
    ivec start[QUANTIZED_VECS];
    vec scale[QUANTIZED_VECS];
} block_terms;

typedef struct {
    const uint8_t *a;
    const float *a_scales;
    const char *b;
    float *c;
    size_t c_row;
    prefetch_cursor prefetch;
    block_terms *terms;
} quantized_place;

typedef ivec exact_sums[QUANTIZED_ROWS][QUANTIZED_VECS];

/* The exact sums of the block that starts at `k`. */
TILE_INLINE void quantized_block(bool first, size_t rows, size_t vecs, const kernel_product *p,
                                 const quantized_place *at, size_t k, exact_sums sums) {
    block_terms *terms = &at->terms[k / KERNEL_BLOCK];
    const char *lines = weight_byte_line(at->b, k);
    ivec bias[QUANTIZED_VECS];
    UNROLL for (size_t v = 0; v < vecs; v++) {
        bias[v] = (ivec){0};
        UNROLL for (size_t r = 0; r < rows; r++) sums[r][v] =
            first || !QUANTIZED_BIASED ? (ivec){0} : terms->start[v];
    }
    UNROLL for (size_t line = 0; line < BLOCK_LINES; line++) {
        ivec w[QUANTIZED_VECS];
        if (first)
            prefetch_block_line(p, lines, line, vecs / PANEL_VECS);
        UNROLL for (size_t v = 0; v < vecs; v++) {
            w[v] = (ivec)panels_load(p, lines + line * KERNEL_LINE, v);
            if (first && QUANTIZED_BIASED)
                bias[v] = vec_dot4(bias[v], (ivec)((uvec){0} + 0x80808080U), w[v]);
        }
        UNROLL for (size_t r = 0; r < rows; r++) {
            ivec a = (ivec)vec_broadcast(at->a + r * p->a_row + k + line * 4);
            UNROLL for (size_t v = 0; v < vecs; v++) sums[r][v] = vec_dot4(sums[r][v], a, w[v]);
        }
    }
    if (!first)
        return;
    UNROLL for (size_t v = 0; v < vecs; v++) {
        terms->start[v] = -bias[v];
        terms->scale[v] = vec_half(panels_load(p, weight_scale_line(at->b, k), v), k / KERNEL_BLOCK);
        UNROLL for (size_t r = 0; r < rows; r++) sums[r][v] -= bias[v];
    }
}

TILE_INLINE void quantized_tile(bool first, size_t rows, size_t vecs, const kernel_product *product,
                                quantized_place *place) {
    kernel_product p = *product;
    quantized_place at = *place;
    vec totals[QUANTIZED_ROWS][QUANTIZED_VECS];
    UNROLL for (size_t r = 0; r < rows; r++) {
        UNROLL for (size_t v = 0; v < vecs; v++) {
            totals[r][v] = p.accumulate ? vec_load(at.c + r * at.c_row + v * VEC_WIDTH) : (vec){0};
        }
    }
    for (size_t k = 0; k < p.k; k += KERNEL_BLOCK) {
        exact_sums sums;
        if (!first)
            prefetch_line(&at.prefetch, &product->prefetch);
        quantized_block(first, rows, vecs, &p, &at, k, sums);
        const block_terms *terms = &at.terms[k / KERNEL_BLOCK];
        UNROLL for (size_t r = 0; r < rows; r++) {
            vec a_scale = vec_broadcast(at.a_scales + r * (p.a_row / KERNEL_BLOCK) + k / KERNEL_BLOCK);
            UNROLL for (size_t v = 0; v < vecs; v++) {
                totals[r][v] = vec_fma(__builtin_convertvector(sums[r][v], vec), a_scale * terms->scale[v],
                                       totals[r][v]);
            }
        }
    }
    UNROLL for (size_t r = 0; r < rows; r++) {
        UNROLL for (size_t v = 0; v < vecs; v++) vec_store(at.c + r * at.c_row + v * VEC_WIDTH, totals[r][v]);
    }
    place->prefetch = at.prefetch;
}

TILE_INLINE void quantized_any(bool first, size_t rows, size_t vecs, const kernel_product *p,
                               quantized_place *at) {
    if (first && rows == 1)
        quantized_tile(true, 1, vecs, p, at);
    else if (first)
        quantized_tile(true, FIRST_TILE_ROWS, vecs, p, at);
    else if (rows == QUANTIZED_ROWS)
        quantized_tile(false, QUANTIZED_ROWS, vecs, p, at);
    else if (rows == 2)
        quantized_tile(false, 2, vecs, p, at);
    else
        quantized_tile(false, 1, vecs, p, at);
}

static void quantized_run(bool first, size_t rows, size_t panels, const kernel_product *p,
                          quantized_place *at) {
    if (QUANTIZED_PANELS > 1 && panels == 1)
        quantized_any(first, rows, PANEL_VECS, p, at);
    else
        quantized_any(first, rows, QUANTIZED_VECS, p, at);
}

/* The panels stay in the first-level cache while every row passes. */
static void quantized_panels(const kernel_product *p, size_t column, size_t panels, quantized_place *at) {
    bool partial = column + KERNEL_PANEL > p->n;
    at->b = (const char *)p->b + column / KERNEL_PANEL * p->b_panel;
    for (size_t row = 0, rows = 0; row < p->m; row += rows) {
        rows = row > 0 && p->m - row >= QUANTIZED_ROWS ? QUANTIZED_ROWS : kernel_min(p->m - row, 2);
        float *c = p->c + row * p->c_row + column;
        edge_tile edge;
        at->a = (const uint8_t *)p->a + row * p->a_row;
        at->a_scales = p->a_scales + row * (p->a_row / KERNEL_BLOCK);
        at->c = partial ? edge.values[0] : c;
        at->c_row = partial ? KERNEL_PANEL : p->c_row;
        if (partial)
            edge_load(&edge, p, c, rows);
        quantized_run(row == 0, rows, panels, p, at);
        if (partial)
            edge_store(&edge, p, c, rows);
    }
}

static void multiply_quantized(const kernel_product *p) {
    block_terms terms[KERNEL_QUANTIZED_MAX_K / KERNEL_BLOCK];
    quantized_place at = {.prefetch = prefetch_start(&p->prefetch), .terms = terms};
    for (size_t column = 0, panels = 0; column < p->n; column += panels * KERNEL_PANEL) {
        panels = (p->n - column) / KERNEL_PANEL >= QUANTIZED_PANELS ? QUANTIZED_PANELS : 1;
        quantized_panels(p, column, panels, &at);
    }
}
