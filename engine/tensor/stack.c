#include "engine/tensor/stack.h"

#include "engine/kernels/kernels.h"
#include "engine/tensor/pages.h"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
enum { GUARD_BYTES = KERNEL_LINE };
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
enum { GUARD_BYTES = 0 };
#endif

enum { FIRST_CHUNK_BYTES = 8 << 20 };

static void chunk_free(memory_stack *s, size_t chunk) {
    ASAN_UNPOISON_MEMORY_REGION(s->chunks[chunk].start, s->chunks[chunk].size);
    pages_free(s->chunks[chunk].start);
    s->chunks[chunk].start = NULL;
    s->chunks[chunk].size = 0;
}

/* Makes a chunk that holds nothing large enough. Pages that are never touched cost nothing. */
static bool chunk_fit(memory_stack *s, size_t chunk, size_t needed) {
    if (s->chunks[chunk].size >= needed)
        return true;
    chunk_free(s, chunk);
    size_t size = (size_t)FIRST_CHUNK_BYTES << chunk;
    size = size > needed ? size : needed;
    s->chunks[chunk].start = pages_alloc(size);
    if (!s->chunks[chunk].start)
        return false;
    s->chunks[chunk].size = size;
    ASAN_POISON_MEMORY_REGION(s->chunks[chunk].start, size);
    return true;
}

void *stack_alloc(memory_stack *s, size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4)
        return NULL;
    size_t needed = kernel_round_up(bytes ? bytes : 1, KERNEL_LINE) + GUARD_BYTES;
    step_mark at = s->top;
    if (needed > s->chunks[at.chunk].size - at.used) {
        at = (step_mark){at.chunk + (at.used > 0), 0};
        if (at.chunk == STACK_MAX_CHUNKS || !chunk_fit(s, at.chunk, needed))
            return NULL;
    }
    char *memory = s->chunks[at.chunk].start + at.used;
    s->top = (step_mark){at.chunk, at.used + needed};
    ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
    return memory;
}

void stack_release(memory_stack *s, step_mark mark) {
    for (size_t chunk = mark.chunk; chunk <= s->top.chunk; chunk++) {
        size_t from = chunk == mark.chunk ? mark.used : 0;
        size_t to = chunk == s->top.chunk ? s->top.used : s->chunks[chunk].size;
        if (to > from)
            ASAN_POISON_MEMORY_REGION(s->chunks[chunk].start + from, to - from);
    }
    s->top = mark;
}

void stack_free(memory_stack *s) {
    for (size_t chunk = 0; chunk < STACK_MAX_CHUNKS; chunk++)
        chunk_free(s, chunk);
    s->top = (step_mark){0};
}
