/* What every file of the core does to the step in progress. */
#include "coordinator/core/state.h"

#include <stdlib.h>
#include <string.h>

void core_emit(core_state *core, core_effect effect) {
    core_effects *effects = core->effects;
    if (effects->count == effects->capacity) {
        size_t capacity = effects->capacity ? 2 * effects->capacity : 16;
        core_effect *items = realloc(effects->items, capacity * sizeof *items);
        if (!items) {
            core->out_of_memory = true;
            return;
        }
        effects->items = items;
        effects->capacity = capacity;
    }
    effects->items[effects->count++] = effect;
}

void *core_allocate(core_state *core, size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    core->out_of_memory |= !memory;
    return memory;
}

char *core_copy_text(core_state *core, const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = core_allocate(core, size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}

void core_wake_at(core_state *core, int64_t deadline_ms) {
    if (deadline_ms < core->effects->deadline_ms)
        core->effects->deadline_ms = deadline_ms;
}
