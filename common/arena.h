/* Memory that is freed all at once. Start from {0}. Memory is zeroed and aligned for any plain type.
 * A failed allocation returns NULL and sets `failed`, so that a run of copies needs one check at its end. */
#ifndef DROVER_COMMON_ARENA_H
#define DROVER_COMMON_ARENA_H

#include <stdbool.h>
#include <stddef.h>

#include "common/error.h"

typedef struct arena {
    struct arena_block *blocks;
    size_t bytes; /* Handed out so far. */
    bool failed;
} arena;

/* A size of 0 still gives a pointer. */
void *arena_alloc(arena *memory, size_t size);
void *arena_array(arena *memory, size_t count, size_t item_size);
#define ARENA_NEW(memory, type, count) ((type *)arena_array((memory), (count), sizeof(type)))

/* Copies `size` bytes and puts a NUL after them. */
void *arena_copy(arena *memory, const void *data, size_t size);
char *arena_strdup(arena *memory, const char *text);
char *arena_printf(arena *memory, const char *format, ...) PRINTF_LIKE(2, 3);

static inline drover_status arena_status(const arena *memory, drover_error *err) {
    return memory->failed ? error_memory(err) : DROVER_OK;
}

/* Leaves {0}. */
void arena_free(arena *memory);

#endif
