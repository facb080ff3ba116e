#include "engine/tensor/pages.h"

#include "engine/kernels/kernels.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    SMALL_BYTES = 64 << 10, /* below this, the heap: a tiny model should not touch a huge page */
    HUGE_PAGE_BYTES = 2 << 20,
    SLAB_BYTES = 128 << 20,
    OWN_SLAB_BYTES = 8 << 20
};

typedef struct {
    void *mapping;
    size_t mapped;
    char *next, *end;
    size_t pieces;
} slab;

/* In the line before each piece. */
typedef struct {
    slab *owner; /* NULL for a piece from the heap */
    size_t size;
} piece_header;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static slab *shared;

static slab *slab_create(size_t size) {
    slab *s = malloc(sizeof *s);
    size_t mapped = size + HUGE_PAGE_BYTES;
    char *mapping =
        s ? mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : MAP_FAILED;
    if (mapping == MAP_FAILED) {
        free(s);
        return NULL;
    }
    char *start = mapping + (-(uintptr_t)mapping & (HUGE_PAGE_BYTES - 1));
    (void)madvise(start, size, MADV_HUGEPAGE); /* only a hint */
    *s = (slab){.mapping = mapping, .mapped = mapped, .next = start, .end = start + size};
    return s;
}

static piece_header *slab_cut(size_t size) {
    slab *s = NULL;
    if (size >= OWN_SLAB_BYTES)
        s = slab_create(size);
    else if (shared && size <= (size_t)(shared->end - shared->next))
        s = shared;
    else
        s = shared = slab_create(SLAB_BYTES);
    if (!s)
        return NULL;
    piece_header *header = (piece_header *)s->next;
    *header = (piece_header){s, size};
    s->next += size;
    s->pieces++;
    return header;
}

void *pages_alloc(size_t size) {
    if (size > SIZE_MAX / 2)
        return NULL;
    size = kernel_round_up(size, KERNEL_LINE) + KERNEL_LINE;
    piece_header *header = NULL;
    if (size < SMALL_BYTES) {
        header = aligned_alloc(KERNEL_LINE, size);
        if (header)
            memset(header, 0, size);
    } else {
        pthread_mutex_lock(&lock);
        header = slab_cut(size);
        pthread_mutex_unlock(&lock);
    }
    return header ? (char *)header + KERNEL_LINE : NULL;
}

void pages_free(void *memory) {
    if (!memory)
        return;
    piece_header *header = (piece_header *)((char *)memory - KERNEL_LINE);
    slab *s = header->owner;
    if (!s) {
        free(header);
        return;
    }
    /* Its slab may live long, and never gives the piece out again. */
    size_t page = (size_t)getpagesize(), skipped = -(uintptr_t)header & (page - 1);
    (void)madvise((char *)header + skipped, (header->size - skipped) / page * page, MADV_DONTNEED);
    pthread_mutex_lock(&lock);
    if (--s->pieces == 0) {
        shared = s == shared ? NULL : shared;
        munmap(s->mapping, s->mapped);
        free(s);
    }
    pthread_mutex_unlock(&lock);
}
