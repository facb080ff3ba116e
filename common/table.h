/* The one hash table. A `table` finds the numbers of items by their hashes; the items and their keys stay
 * with the caller, who compares them. A `text_table` numbers byte strings with one. Start either from {0}.
 *
 *     for (table_search s = table_find(&t, hash); table_next(&s);)
 *         if (same(&items[s.item], key))
 *             return s.item;
 */
#ifndef DROVER_COMMON_TABLE_H
#define DROVER_COMMON_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/buffer.h"

#define TABLE_NONE UINT32_MAX

typedef struct {
    uint32_t hash;
    uint32_t item_after; /* The item's number plus 1, or 0 in an empty slot. */
} table_slot;

/* Linear probing over a power of two of slots, at most half of them in use. */
typedef struct {
    table_slot *slots;
    size_t slot_count, count;
} table;

typedef struct {
    const table *table;
    size_t at;
    uint32_t hash, item;
} table_search;

uint32_t table_hash(const void *data, size_t size);

static inline uint32_t table_hash_u64(uint64_t key) {
    return (uint32_t)((key ^ key >> 29) * 0x9E3779B97F4A7C15ULL >> 32);
}

static inline table_search table_find(const table *t, uint32_t hash) {
    return (table_search){.table = t, .at = hash, .hash = hash};
}

/* Moves to the next item that has the hash. Adding to the table ends a search. */
static inline bool table_next(table_search *s) {
    const table *t = s->table;
    for (const table_slot *slot; t->slots && (slot = &t->slots[s->at++ & (t->slot_count - 1)])->item_after;) {
        if (slot->hash == s->hash) {
            s->item = slot->item_after - 1;
            return true;
        }
    }
    return false;
}

/* Both return false, and change nothing, if memory runs out. `item` is not TABLE_NONE. */
bool table_reserve(table *t, size_t count);
bool table_add(table *t, uint32_t hash, uint32_t item);
void table_free(table *t);

/* Numbers distinct strings from 0, as they first appear. It owns copies of them. */
typedef struct {
    table index;
    buffer texts; /* Each is followed by NUL. */
    buffer ends;  /* size_t: where the next text starts. */
} text_table;

/* The text's number: TABLE_NONE if it is absent, or for text_table_add if memory runs out. */
uint32_t text_table_find(const text_table *t, const void *text, size_t length);
uint32_t text_table_add(text_table *t, const void *text, size_t length);
/* Valid until the next addition. `length` may be NULL. */
const char *text_table_at(const text_table *t, uint32_t number, size_t *length);
void text_table_free(text_table *t);

static inline size_t text_table_count(const text_table *t) {
    return t->index.count;
}

#endif
