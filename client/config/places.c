/* Where each field of a variant was written. Fields nest, as a stage's training lies within the stage. */
#include "client/config/loader.h"

/* One for each field that was bound, newest first. */
struct config_places {
    const void *field;
    size_t size;
    const char *where;
    bool given;
    const config_places *next;
    const config_index *index;
};

drover_status config_record_place(config_loader *l, const void *field, size_t size, const char *where,
                                  bool given) {
    config_index *index = l->index;
    config_places *place = ARENA_NEW(l->memory, config_places, 1);
    uint32_t number = (uint32_t)BUFFER_COUNT(&index->places, const config_places *);
    buffer_append(&index->places, (const void *)&place, sizeof(config_places *));
    if (!place || index->places.failed ||
        !table_add(&index->by_address, table_hash_u64((uintptr_t)field), number))
        return error_memory(l->err);
    *place = (config_places){field, size, where, given, l->variant->places, index};
    l->variant->places = place;
    return DROVER_OK;
}

/* The smallest bound field that holds the address. If any starts there, it is among those. */
static const config_places *find_place(const config *variant, const void *field) {
    const config_places *best = NULL;
    if (!variant->places)
        return NULL;
    const config_index *index = variant->places->index;
    for (table_search s = table_find(&index->by_address, table_hash_u64((uintptr_t)field)); table_next(&s);) {
        const config_places *place = BUFFER_ITEMS(&index->places, const config_places *)[s.item];
        if (place->field == field && (!best || place->size < best->size))
            best = place;
    }
    if (best)
        return best;
    for (const config_places *place = variant->places; place; place = place->next)
        if ((uintptr_t)field - (uintptr_t)place->field < place->size && (!best || place->size < best->size))
            best = place;
    return best;
}

const char *config_where(const config *variant, const void *field) {
    const config_places *place = find_place(variant, field);
    return place ? place->where : variant->where;
}

bool config_given(const config *variant, const void *field) {
    const config_places *place = find_place(variant, field);
    return place && place->given;
}
