#include "common/table.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

uint32_t table_hash(const void *data, size_t size) {
    const uint64_t odd = 0x9E3779B97F4A7C15ULL; /* 2^64 over the golden ratio */
    const uint8_t *bytes = data;
    uint64_t hash = size, word;
    for (; size >= sizeof word; bytes += sizeof word, size -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        hash = (hash ^ word) * odd;
        hash ^= hash >> 29;
    }
    word = 0;
    for (size_t i = 0; i < size; i++)
        word = word << 8 | bytes[i];
    return table_hash_u64((hash ^ word << 7) * odd);
}

static void place(table *t, table_slot slot) {
    size_t at = slot.hash;
    while (t->slots[at & (t->slot_count - 1)].item_after)
        at++;
    t->slots[at & (t->slot_count - 1)] = slot;
    t->count++;
}

bool table_reserve(table *t, size_t count) {
    if (count <= t->slot_count / 2)
        return true;
    if (count >= TABLE_NONE)
        return false;
    table grown = {.slot_count = 16};
    while (grown.slot_count < 2 * count)
        grown.slot_count *= 2;
    if (!(grown.slots = calloc(grown.slot_count, sizeof *grown.slots)))
        return false;
    for (size_t i = 0; i < t->slot_count; i++)
        if (t->slots[i].item_after)
            place(&grown, t->slots[i]);
    free(t->slots);
    *t = grown;
    return true;
}

bool table_add(table *t, uint32_t hash, uint32_t item) {
    assert(item != TABLE_NONE);
    if (!table_reserve(t, t->count + 1))
        return false;
    place(t, (table_slot){hash, item + 1});
    return true;
}

void table_free(table *t) {
    free(t->slots);
    *t = (table){0};
}

const char *text_table_at(const text_table *t, uint32_t number, size_t *length) {
    assert(number < text_table_count(t));
    const size_t *ends = BUFFER_ITEMS(&t->ends, size_t);
    size_t start = number ? ends[number - 1] : 0;
    if (length)
        *length = ends[number] - start - 1;
    return (const char *)t->texts.data + start;
}

static uint32_t find_text(const text_table *t, const void *text, size_t length, uint32_t hash) {
    for (table_search s = table_find(&t->index, hash); table_next(&s);) {
        size_t found_length;
        const char *found = text_table_at(t, s.item, &found_length);
        if (found_length == length && (length == 0 || memcmp(found, text, length) == 0))
            return s.item;
    }
    return TABLE_NONE;
}

uint32_t text_table_find(const text_table *t, const void *text, size_t length) {
    return find_text(t, text, length, table_hash(text, length));
}

uint32_t text_table_add(text_table *t, const void *text, size_t length) {
    uint32_t hash = table_hash(text, length), number = find_text(t, text, length, hash);
    if (number != TABLE_NONE)
        return number;
    number = (uint32_t)text_table_count(t);
    if (!buffer_reserve(&t->texts, length + 1) || !buffer_reserve(&t->ends, sizeof(size_t)) ||
        !table_add(&t->index, hash, number))
        return TABLE_NONE;
    buffer_append(&t->texts, text, length);
    buffer_append_byte(&t->texts, 0);
    buffer_append(&t->ends, &t->texts.size, sizeof(size_t));
    return number;
}

void text_table_free(text_table *t) {
    table_free(&t->index);
    buffer_free(&t->texts);
    buffer_free(&t->ends);
    *t = (text_table){0};
}
