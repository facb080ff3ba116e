#include "coordinator/core/id_map.h"

#include <stdlib.h>
#include <string.h>

/* The first position whose id is not below `id`. */
static size_t position(const id_map *map, uint64_t id) {
    size_t low = 0;
    size_t high = map->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (map->entries[middle].id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void *id_map_get(const id_map *map, uint64_t id) {
    size_t at = position(map, id);
    return at < map->count && map->entries[at].id == id ? map->entries[at].value : NULL;
}

bool id_map_put(id_map *map, uint64_t id, void *value) {
    if (map->count == map->capacity) {
        size_t capacity = map->capacity ? 2 * map->capacity : 8;
        id_entry *entries = realloc(map->entries, capacity * sizeof *entries);
        if (!entries)
            return false;
        map->entries = entries;
        map->capacity = capacity;
    }
    size_t at = position(map, id);
    memmove(map->entries + at + 1, map->entries + at, (map->count - at) * sizeof *map->entries);
    map->entries[at] = (id_entry){id, value};
    map->count++;
    return true;
}

void id_map_remove(id_map *map, uint64_t id) {
    size_t at = position(map, id);
    if (at < map->count && map->entries[at].id == id) {
        map->count--;
        memmove(map->entries + at, map->entries + at + 1, (map->count - at) * sizeof *map->entries);
    }
}

void id_map_free(id_map *map) {
    free(map->entries);
    *map = (id_map){0};
}
