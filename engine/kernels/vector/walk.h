/* Covering a product with register tiles, of any kind. */
#ifndef DROVER_ENGINE_KERNELS_VECTOR_WALK_H
#define DROVER_ENGINE_KERNELS_VECTOR_WALK_H

typedef struct {
    const char *a, *b;
    const char *next_rows; /* two rows of the next band of a, which this tile fetches */
    float *c;
    size_t c_row;
    prefetch_cursor prefetch;
} tile_place;

/* A tile always has whole panels. The last columns of c go through this when they are fewer. */
typedef struct {
    float values[KERNEL_TILE_ROWS][KERNEL_PANEL];
} edge_tile;

static inline void edge_load(edge_tile *edge, const kernel_product *p, const float *c, size_t rows) {
    memset(edge, 0, sizeof *edge);
    for (size_t i = 0; p->accumulate && i < rows; i++)
        memcpy(edge->values[i], c + i * p->c_row, p->n % KERNEL_PANEL * sizeof *c);
}

static inline void edge_store(const edge_tile *edge, const kernel_product *p, float *c, size_t rows) {
    for (size_t i = 0; i < rows; i++)
        memcpy(c + i * p->c_row, edge->values[i], p->n % KERNEL_PANEL * sizeof *c);
}

/* Called for each group of an integer tile, whose left operand has got to `a`. A single band streams its
 * weights. Several fetch the next product's between them, and the next band. */
KERNEL_INLINE void walk_prefetch_group(kernel_form form, size_t panels, const kernel_product *p,
                                       const char *group, const char *a, tile_place *at) {
    size_t lines = kernel_panel_bytes(form, KERNEL_GROUP) / KERNEL_LINE;
    if (p->m <= KERNEL_TILE_ROWS) {
        for (size_t panel = 0; panel < panels; panel++) {
            UNROLL for (size_t line = 0; line < lines; line++)
                prefetch_stream(group + panel * p->b_panel + line * KERNEL_LINE, panels);
        }
        return;
    }
    for (size_t owed = 0; owed < lines * panels * KERNEL_TILE_ROWS && at->prefetch.runs; owed += p->m)
        prefetch_line(&at->prefetch, &p->prefetch);
    const char *next = at->next_rows + (a - at->a);
    UNROLL for (size_t line = 0; line < 4; line++)
        __builtin_prefetch(next + line / 2 * p->a_row * 4 + line % 2 * KERNEL_LINE, 0, 2);
}

/* Runs one tile of `rows`, and of some of the panels that are `left`. Returns how many. */
typedef size_t tile_fn(size_t rows, size_t left, const kernel_product *p, tile_place *at);

/* Each band of rows meets every panel while it is in the first-level cache. */
static void tile_walk(tile_fn *run, size_t tallest, const kernel_product *p) {
    tile_place at = {.prefetch = prefetch_start(&p->prefetch)};
    size_t whole = p->n / KERNEL_PANEL;
    for (size_t row = 0, rows = 0; row < p->m; row += rows) {
        /* Two middling tiles are faster than a full one and a sliver. */
        size_t left = p->m - row;
        rows = left <= tallest ? left : left + 2 < 2 * tallest ? (left + 1) / 2 : tallest;
        float *c = p->c + row * p->c_row;
        at.a = (const char *)p->a + row * p->a_row * 4;
        at.next_rows = at.a;
        at.c_row = p->c_row;
        for (size_t panel = 0; panel < whole;) {
            at.b = (const char *)p->b + panel * p->b_panel;
            at.c = c + panel * KERNEL_PANEL;
            at.next_rows = at.a + (rows + panel % 3 * 2) * p->a_row * 4;
            panel += run(rows, whole - panel, p, &at);
        }
        if (p->n % KERNEL_PANEL) {
            edge_tile edge;
            edge_load(&edge, p, c + whole * KERNEL_PANEL, rows);
            at.b = (const char *)p->b + whole * p->b_panel;
            at.c = edge.values[0];
            at.c_row = KERNEL_PANEL;
            run(rows, 1, p, &at);
            edge_store(&edge, p, c + whole * KERNEL_PANEL, rows);
        }
    }
}

#endif
