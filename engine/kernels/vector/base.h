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
typedef float unaligned_vec __attribute__((vector_size(VEC_WIDTH * 4), aligned(2), may_alias));
typedef int32_t aliased_word __attribute__((may_alias));

/* How a set's vec_dot4 sums the products of bytes. Its vec_whole_sums makes each lane one int32. */
enum {
    SUMS_WHOLE,
    SUMS_HALVES, /* a lane is two sums of 16 bits, which may wrap around on the way */
    SUMS_SIGNED  /* whole, but it takes the weights as signed bytes */
};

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
KERNEL_INLINE ivec ivec_broadcast(const void *from) {
    return (ivec){0} + *(const aliased_word *)from;
}

/* Given a float, NEON multiplies by the lane where it lies. Given one on x86, gcc spills a sum. */
KERNEL_INLINE vec vec_broadcast(const void *from) {
#if defined(__aarch64__)
    typedef float aliased_float __attribute__((may_alias));
    return *(const aliased_float *)from - (vec){0};
#else
    return (vec)ivec_broadcast(from);
#endif
}

/* Integer additions may be regrouped, and the compiler would make a tree of them and run out of registers. */
KERNEL_INLINE ivec in_order(ivec sum) {
#if defined(__x86_64__) && !defined(KERNEL_EMULATED)
    __asm__("" : "+v"(sum));
#endif
    return sum;
}

/* Hides how a pointer follows from others, or the compiler would keep each of a tile's offsets on the stack.
 */
KERNEL_INLINE const char *own_register(const char *pointer) {
    __asm__("" : "+r"(pointer));
    return pointer;
}

/* The low or the high bf16 of each lane. */
KERNEL_INLINE vec vec_half(vec pairs, size_t which) {
    return (vec)(which % 2 ? (uvec)pairs & FLOAT_HIGH_HALF : (uvec)pairs << 16);
}

/* Of an integer form, the scales at `k` of vector `v` of the panel's columns. */
KERNEL_INLINE vec weight_scales(kernel_form form, const char *panel, size_t k, size_t v) {
    const char *cells = weight_scale_line(form, panel, k) + v * sizeof(vec);
    return form == KERNEL_INT16 ? vec_load(cells) : vec_half(vec_load(cells + k / KERNEL_BLOCK % 2 * 2), 0);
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

#endif
