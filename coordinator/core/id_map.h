/* A map from 64-bit ids to pointers, kept as a sorted array.
 *
 * Look-ups take logarithmic time and changes linear, which suits sets that change seldom, such as workers.
 * The order of `entries` depends on the ids alone, so code that walks them is deterministic. A zeroed map is
 * empty. The map does not own its values. */
#ifndef DROVER_COORDINATOR_CORE_ID_MAP_H
#define DROVER_COORDINATOR_CORE_ID_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t id;
    void *value;
} id_entry;

typedef struct {
    id_entry *entries;
    size_t count;
    size_t capacity;
} id_map;

void *id_map_get(const id_map *map, uint64_t id);

/* The id must be absent. Returns false when out of memory. */
bool id_map_put(id_map *map, uint64_t id, void *value);
void id_map_remove(id_map *map, uint64_t id);
void id_map_free(id_map *map);

#endif
