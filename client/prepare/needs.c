#include "client/prepare/needs.h"

drover_status prepare_worker_labels(arena *memory, const config_worker_labels *labels, Drover__Label ***items,
                                    size_t *count, drover_error *err) {
    *items = ARENA_NEW(memory, Drover__Label *, labels->count);
    for (*count = 0; *items && *count < labels->count; ++*count) {
        Drover__Label *label = (*items)[*count] = CODEC_NEW(memory, Label, label);
        if (!label)
            break;
        label->key = (char *)labels->items[*count].name;
        label->value = (char *)labels->items[*count].value;
    }
    return arena_status(memory, err);
}
