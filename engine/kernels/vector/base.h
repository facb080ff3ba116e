/* What the vector kernels share. The files of this folder are written once for any width.
 *
 * An instruction set's source defines VEC_WIDTH and VEC_ACCUMULATORS, includes
 * this file, and then gives the few operations that C's vector types lack.
 */
#ifndef DROVER_ENGINE_KERNELS_VECTOR_BASE_H
#define DROVER_ENGINE_KERNELS_VECTOR_BASE_H

#include "engine/kernels/plain/functions.h"
#include "engine/kernels/weight.h"

#include <string.h>

typedef float vec __attribute__((vector_size(VEC_WIDTH * 4)));
typedef int32_t ivec __attribute__((vector_size(VEC_WIDTH * 4)));
typedef uint32_t uvec __attribute__((vector_size(VEC_WIDTH * 4)));
typedef float unaligned_vec __attribute__((vector_size(VEC_WIDTH * 4), aligned(4), may_alias));
typedef uint32_t aliased_word __attribute__((may_alias));

enum { PANEL_VECS = KERNEL_PANEL / VEC_WIDTH, MAX_TILE_PANELS = 4 };

/* Before a loop of constant length over registers. Sanitizers keep them in memory anyway, and would
 * take minutes to instrument the unrolled code. */
#if defined(DROVER_SANITIZED) || defined(KERNEL_EMULATED)
#define UNROLL _Pragma("GCC unroll 1")
#define TILE_INLINE static __attribute__((noinline, noclone, unused))
#else
#define UNROLL _Pragma("GCC unroll 16")
#define TILE_INLINE KERNEL_INLINE
#endif

KERNEL_INLINE vec vec_load(const void *from) {
    return *(const unaligned_vec *)from;
}

KERNEL_INLINE void vec_store(void *to, vec value) {
    *(unaligned_vec *)to = value;
}

/* Vector `v` of a line that runs on through consecutive panels of b. */
KERNEL_INLINE vec panels_load(const kernel_product *p, const char *line, size_t v) {
    return vec_load(line + v / PANEL_VECS * p->b_panel + v % PANEL_VECS * sizeof(vec));
}

/* The four bytes at `from` in every lane. */
KERNEL_INLINE vec vec_broadcast(const void *from) {
    return (vec)((uvec){0} + *(const aliased_word *)from);
}

/* The low or the high bf16 of each lane. */
KERNEL_INLINE vec vec_half(vec pairs, size_t which) {
    return (vec)(which % 2 ? (uvec)pairs & FLOAT_HIGH_HALF : (uvec)pairs << 16);
}

/* Byte `i` of each lane, times 2^24. A set's vec_top_byte is this or something faster. */
KERNEL_INLINE ivec vec_shift_to_top(uvec bytes, size_t i) {
    return (ivec)((bytes << (24 - 8 * i)) & 0xff000000U);
}

/* Where a kernel_prefetch has got to. */
typedef struct {
    const char *next, *run_end;
    size_t runs;
} prefetch_cursor;

KERNEL_INLINE prefetch_cursor prefetch_start(const kernel_prefetch *plan) {
    return (prefetch_cursor){plan->start, plan->runs ? plan->start + plan->run_bytes : NULL, plan->runs};
}

KERNEL_INLINE void prefetch_line(prefetch_cursor *cursor, const kernel_prefetch *plan) {
    if (!cursor->runs)
        return;
    __builtin_prefetch(cursor->next, 0, 2);
    cursor->next += KERNEL_LINE;
    if (__builtin_expect(cursor->next == cursor->run_end, 0) && --cursor->runs) {
        cursor->run_end += plan->stride;
        cursor->next = cursor->run_end - plan->run_bytes;
    }
}

/* A product of a few rows is bound by memory, and keeps this much on its way, over all its panels. */
enum { STREAM_AHEAD_BYTES = 2048 };

KERNEL_INLINE void prefetch_stream(const char *line, size_t panels) {
    __builtin_prefetch(line + STREAM_AHEAD_BYTES / panels, 0, 3);
}

/* For line `line` of an int8 block's bytes. The first also covers the line before it, which may be scales. */
KERNEL_INLINE void prefetch_block_line(const kernel_product *p, const char *lines, size_t line,
                                       size_t panels) {
    UNROLL for (size_t panel = 0; panel < panels; panel++) {
        const char *at = lines + panel * p->b_panel + line * KERNEL_LINE;
        if (line == 0)
            prefetch_stream(at - KERNEL_LINE, panels);
        prefetch_stream(at, panels);
    }
}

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

#endif
