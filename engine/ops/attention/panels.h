/* Keys and values, head by head, as the right operand of a product. Private to this folder. */
#ifndef DROVER_ENGINE_OPS_ATTENTION_PANELS_H
#define DROVER_ENGINE_OPS_ATTENTION_PANELS_H

#include "engine/ops/tape.h"

typedef enum {
    PANELS_ACROSS, /* [head][rows / 16][size][16]: a row is a column, and a product sums over the head */
    PANELS_ALONG   /* [head][size / 16][rows][16]: a product sums over the rows */
} panel_order;

typedef struct {
    panel_order order;
    size_t heads, size;
    size_t rows; /* in whole panels */
    float *data;
} head_panels;

struct ops_cache {
    head_panels keys, values; /* across and along */
};

/* The floats from one panel to the next. The odd line spreads them over the cache. */
static inline size_t panels_stride(const head_panels *p) {
    return (p->order == PANELS_ACROSS ? p->size : p->rows + 1) * KERNEL_PANEL;
}

/* Where a row's first value lies. */
static inline float *panels_at(const head_panels *p, size_t head, size_t row) {
    if (p->order == PANELS_ACROSS)
        return p->data + (head * p->rows + row - row % KERNEL_PANEL) * p->size + row % KERNEL_PANEL;
    return p->data + head * kernel_round_up(p->size, KERNEL_PANEL) * (p->rows + 1) + row * KERNEL_PANEL;
}

/* Uninitialised. `allocate` is step_alloc or context_scratch, and may fail the step. */
head_panels panels_new(drover_context *ctx, void *allocate(drover_context *, size_t, size_t),
                       panel_order order, size_t heads, size_t size, size_t rows);

typedef struct {
    float_rows from; /* [count, heads * size] */
    const head_panels *to;
} panel_source;

/* Stores row i of each source at row rows[i] of its panels, or at row i if `rows` is NULL. */
void panels_store(drover_context *ctx, const panel_source *sources, size_t source_count, const uint32_t *rows,
                  size_t count);

#endif
