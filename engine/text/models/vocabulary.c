#include "engine/text/models/vocabulary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

uint32_t vocabulary_hash(const char *text, size_t length) {
    const uint64_t odd = 0x9E3779B97F4A7C15ULL;
    uint64_t hash = length, word;
    for (; length >= sizeof word; text += sizeof word, length -= sizeof word) {
        memcpy(&word, text, sizeof word);
        hash = (hash ^ word) * odd;
        hash ^= hash >> 29;
    }
    word = 0;
    for (size_t i = 0; i < length; i++)
        word = word << 8 | (uint8_t)text[i];
    hash = (hash ^ word << 7) * odd;
    return (uint32_t)((hash ^ hash >> 29) * odd >> 32);
}

/* The token's slot, or the empty one where it would go. */
static vocabulary_entry *find_slot(const vocabulary *v, const char *token, size_t length, uint32_t hash) {
    for (size_t at = hash;; at++) {
        vocabulary_entry *slot = &v->slots[at & (v->slot_count - 1)];
        if (slot->offset == 0 || (slot->hash == hash && slot->length == length &&
                                  memcmp(v->spellings.data + slot->offset, token, length) == 0))
            return slot;
    }
}

static bool grow_slots(vocabulary *v) {
    size_t count = v->slot_count ? 4 * v->slot_count : 512;
    vocabulary_entry *slots = calloc(count, sizeof *slots);
    if (!slots)
        return false;
    for (size_t i = 0; i < v->slot_count; i++) {
        if (v->slots[i].offset == 0)
            continue;
        size_t at = v->slots[i].hash;
        while (slots[at & (count - 1)].offset != 0)
            at++;
        slots[at & (count - 1)] = v->slots[i];
    }
    free(v->slots);
    v->slots = slots;
    v->slot_count = count;
    return true;
}

drover_status vocabulary_add(vocabulary *v, const char *token, size_t length, int64_t id, drover_error *err) {
    if (id < 0 || id >= VOCABULARY_MAX_IDS)
        return error_input(err, "the id %" PRId64 " is not from 0 to %d", id, VOCABULARY_MAX_IDS - 1);
    if (v->count == VOCABULARY_MAX_IDS)
        return error_input(err, "more than %d tokens", VOCABULARY_MAX_IDS);
    if (2 * v->count >= v->slot_count && !grow_slots(v))
        return error_memory(err);
    if ((size_t)id >= vocabulary_id_limit(v))
        buffer_push(&v->by_id, ((size_t)id + 1 - vocabulary_id_limit(v)) * sizeof(vocabulary_spelling));
    buffer_append_byte(&v->spellings, 0);
    vocabulary_spelling spelling = {(uint32_t)v->spellings.size, (uint32_t)length};
    buffer_append(&v->spellings, token, length);
    if (v->by_id.failed || v->spellings.failed)
        return error_memory(err);

    uint32_t hash = vocabulary_hash(token, length);
    vocabulary_entry *slot = find_slot(v, token, length, hash);
    v->count += slot->offset == 0;
    *slot = (vocabulary_entry){spelling.offset, spelling.length, hash, (int32_t)id};
    BUFFER_ITEMS(&v->by_id, vocabulary_spelling)[id] = spelling;
    v->longest = length > v->longest ? length : v->longest;
    return DROVER_OK;
}

void vocabulary_free(vocabulary *v) {
    buffer_free(&v->spellings);
    buffer_free(&v->by_id);
    free(v->slots);
}

int32_t vocabulary_find(const vocabulary *v, const char *token, size_t length) {
    if (v->count == 0 || length > v->longest)
        return -1;
    const vocabulary_entry *slot = find_slot(v, token, length, vocabulary_hash(token, length));
    return slot->offset ? slot->id : -1;
}

const char *vocabulary_token(const vocabulary *v, int32_t id, size_t *length) {
    *length = 0;
    if (id < 0 || (size_t)id >= vocabulary_id_limit(v))
        return NULL;
    vocabulary_spelling spelling = BUFFER_ITEMS(&v->by_id, vocabulary_spelling)[id];
    *length = spelling.length;
    return spelling.offset ? v->spellings.data + spelling.offset : NULL;
}
