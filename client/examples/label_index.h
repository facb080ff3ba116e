/* Finds labels by name, of which a head may have 65,536. The index borrows the names, and lives in an arena.
 */
#ifndef DROVER_CLIENT_EXAMPLES_LABEL_INDEX_H
#define DROVER_CLIENT_EXAMPLES_LABEL_INDEX_H

#include <stdint.h>

#include "common/arena.h"

typedef struct {
    const char *const *names;
    uint32_t *order; /* [count]: by name in lower case, and then by place. */
    size_t count;
} label_index;

/* If memory fails, which the arena remembers, the index is empty. */
label_index label_index_make(arena *memory, const char *const *names, size_t count);
/* The place of `name`, in its own letter case or else in any; -1 if it is absent. */
int32_t label_index_find(const label_index *index, const char *name);

#endif
