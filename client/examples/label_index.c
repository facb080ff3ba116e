#include "client/examples/label_index.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static int by_name(const void *left, const void *right, void *user) {
    const char *const *names = (const char *const *)user;
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    int order = strcasecmp(names[a], names[b]);
    return order ? order : (a > b) - (a < b);
}

label_index label_index_make(arena *memory, const char *const *names, size_t count) {
    uint32_t *order = count ? ARENA_NEW(memory, uint32_t, count) : NULL;
    if (!order)
        return (label_index){0};
    for (uint32_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof *order, by_name, (void *)names);
    return (label_index){names, order, count};
}

int32_t label_index_find(const label_index *index, const char *name) {
    size_t first = 0;
    for (size_t end = index->count; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (strcasecmp(index->names[index->order[middle]], name) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    size_t at = first;
    for (; at < index->count && strcasecmp(index->names[index->order[at]], name) == 0; at++)
        if (strcmp(index->names[index->order[at]], name) == 0)
            return (int32_t)index->order[at];
    return at > first ? (int32_t)index->order[first] : -1;
}
