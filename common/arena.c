#include "common/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = alignof(max_align_t), FIRST_BLOCK_BYTES = 1024, LARGEST_BLOCK_BYTES = 256 * 1024 };

struct arena_block {
    struct arena_block *next;
    size_t used, capacity;
    alignas(max_align_t) unsigned char data[];
};

/* Blocks grow with the arena, so that a small one stays small. */
static struct arena_block *add_block(arena *memory, size_t size) {
    size_t usual = memory->bytes < FIRST_BLOCK_BYTES ? FIRST_BLOCK_BYTES : memory->bytes;
    if (usual > LARGEST_BLOCK_BYTES)
        usual = LARGEST_BLOCK_BYTES;
    bool alone = size > usual / 2;
    struct arena_block *block = calloc(1, sizeof *block + (alone ? size : usual));
    if (!block)
        return NULL;
    block->capacity = alone ? size : usual;
    /* A block that one allocation fills goes behind the one that still has room. */
    struct arena_block **link = alone && memory->blocks ? &memory->blocks->next : &memory->blocks;
    block->next = *link;
    *link = block;
    return block;
}

static void *fail(arena *memory) {
    memory->failed = true;
    return NULL;
}

void *arena_alloc(arena *memory, size_t size) {
    if (size > PTRDIFF_MAX / 2)
        return fail(memory);
    size = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    struct arena_block *block = memory->blocks;
    if (!block || block->capacity - block->used < size)
        block = add_block(memory, size);
    if (!block)
        return fail(memory);
    void *result = block->data + block->used;
    block->used += size;
    memory->bytes += size;
    return result;
}

void *arena_array(arena *memory, size_t count, size_t item_size) {
    size_t size;
    return __builtin_mul_overflow(count, item_size, &size) ? fail(memory) : arena_alloc(memory, size);
}

void *arena_copy(arena *memory, const void *data, size_t size) {
    void *copy = size < SIZE_MAX ? arena_alloc(memory, size + 1) : fail(memory);
    if (copy && size)
        memcpy(copy, data, size);
    return copy;
}

char *arena_strdup(arena *memory, const char *text) {
    return arena_copy(memory, text, strlen(text));
}

char *arena_printf(arena *memory, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *text = length < 0 ? fail(memory) : arena_alloc(memory, (size_t)length + 1);
    if (!text)
        return NULL;
    va_start(args, format);
    vsnprintf(text, (size_t)length + 1, format, args);
    va_end(args);
    return text;
}

void arena_free(arena *memory) {
    for (struct arena_block *block = memory->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *memory = (arena){0};
}
