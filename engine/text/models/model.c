#include "engine/text/models/model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "engine/text/spec.h"
#include "engine/text/unicode.h"

enum { CACHE_SLOTS = 1 << 17, CACHED_BYTES = 16, CACHED_IDS = 3, HUGE_PAGE_BYTES = 2 << 20 };

/* Half a cache line. Longer words are rare, and are encoded each time. This is no common/table.h: it never
 * grows, it forgets, and a hit reads one line of memory where a table's would read two. */
typedef struct cached_word {
    uint64_t head, tail; /* With the length, these hold every byte of the word. */
    uint16_t length, count;
    int32_t ids[CACHED_IDS];
} cached_word;

const token_model_kind *token_model_kind_of(const json_t *spec) {
    static const token_model_kind *const KINDS[] = {&WORDPIECE_MODEL, &BPE_MODEL, &UNIGRAM_MODEL};
    for (size_t i = 0; i < ARRAY_COUNT(KINDS); i++)
        if (json_object_get(spec, "type") ? spec_is(spec, KINDS[i]->type)
                                          : json_object_get(spec, KINDS[i]->telltale) != NULL)
            return KINDS[i];
    return NULL;
}

drover_status token_model_configure(token_model *m, const json_t *spec, bool byte_level, drover_error *err) {
    m->byte_level = byte_level;
    TRY(m->kind->configure(m, spec, err));
    if (!m->kind->cached)
        return DROVER_OK;
    /* It is read at random, so on small pages most reads would first miss the TLB. */
    const size_t bytes = CACHE_SLOTS * sizeof *m->cache;
    if (!(m->cache = aligned_alloc(HUGE_PAGE_BYTES, bytes)))
        return error_memory(err);
    (void)madvise(m->cache, bytes, MADV_HUGEPAGE);
    memset(m->cache, 0, bytes);
    return DROVER_OK;
}

void token_model_free(token_model *m) {
    vocabulary_free(&m->vocabulary);
    free(m->cache);
    buffer_free(&m->scratch);
    buffer_free(&m->bpe.merges);
    table_free(&m->bpe.index);
    buffer_free(&m->unigram.scores);
    free(m->unigram.reach);
    buffer_free(&m->wordpiece.prefix);
}

void token_model_find_bytes(token_model *m, bool fallback) {
    for (unsigned byte = 0; byte < 256; byte++) {
        char spelling[8];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        m->byte_ids[byte] = fallback ? vocabulary_find(&m->vocabulary, spelling, strlen(spelling)) : -1;
    }
}

bool token_model_has_bytes(const token_model *m, const char *text, size_t length) {
    while (length > 0 && m->byte_ids[(uint8_t)text[length - 1]] >= 0)
        length--;
    return length == 0;
}

size_t token_model_spelt_bytes(const token_model *m, int32_t id) {
    size_t length;
    const char *token = vocabulary_token(&m->vocabulary, id, &length);
    uint32_t byte;
    bool is_byte = length == 6 && unicode_from_hex(token + 3, 2, &byte) && m->byte_ids[byte] == id;
    return is_byte || id == m->unknown_id ? 1 : length;
}

/* Two loads that may overlap read any length without a loop, and never past the word's end. */
static inline cached_word make_key(const char *word, size_t length) {
    cached_word key = {.length = (uint16_t)length};
    if (length >= 8) {
        memcpy(&key.head, word, 8);
        memcpy(&key.tail, word + length - 8, 8);
    } else if (length >= 4) {
        uint32_t head, tail;
        memcpy(&head, word, 4);
        memcpy(&tail, word + length - 4, 4);
        key.head = head;
        key.tail = tail;
    } else {
        key.head = (uint64_t)(uint8_t)word[0] << 8 | (uint8_t)word[length / 2];
        key.tail = (uint8_t)word[length - 1];
    }
    return key;
}

static void encode_and_cache(token_model *m, const char *word, size_t length, cached_word *slots,
                             buffer *ids) {
    size_t start = ids->size;
    uint64_t dropped = m->dropped_bytes;
    m->kind->encode(m, word, length, ids);
    size_t bytes = ids->size - start;
    if (ids->failed || bytes > sizeof slots->ids || m->dropped_bytes != dropped)
        return;
    slots[1] = slots[0];
    slots[0] = make_key(word, length);
    slots->count = (uint16_t)(bytes / sizeof(int32_t));
    memcpy(slots->ids, ids->data + start, bytes);
}

static bool same_word(const cached_word *a, const cached_word *b) {
    return ((a->head ^ b->head) | (a->tail ^ b->tail) | (a->length ^ b->length)) == 0;
}

static void encode_through_cache(token_model *m, const text_piece *words, size_t count, buffer *ids) {
    /* The cache is too large for the CPU's own, so all of the words' slots are fetched at once. */
    cached_word keys[PIECE_BATCH];
    cached_word *slots[PIECE_BATCH];
    for (size_t i = 0; i < count; i++) {
        keys[i] = make_key(words[i].text, words[i].length);
        uint64_t hash = (keys[i].head * 0x9E3779B97F4A7C15ULL + keys[i].tail) * 0xBF58476D1CE4E5B9ULL;
        slots[i] = &m->cache[hash >> 47 & (CACHE_SLOTS - 2)];
        __builtin_prefetch(slots[i]);
    }
    for (size_t i = 0; i < count; i++) {
        /* Each word has two slots, of which the first was filled last. */
        const cached_word *slot = slots[i] + !same_word(slots[i], &keys[i]);
        if (words[i].length > CACHED_BYTES) {
            m->kind->encode(m, words[i].text, words[i].length, ids);
        } else if (!same_word(slot, &keys[i])) {
            encode_and_cache(m, words[i].text, words[i].length, slots[i], ids);
        } else if (ids->capacity - ids->size > sizeof slot->ids || buffer_reserve(ids, sizeof slot->ids)) {
            memcpy(ids->data + ids->size, slot->ids, sizeof slot->ids);
            ids->size += slot->count * sizeof(int32_t);
        }
    }
}

void token_model_encode(token_model *m, const text_piece *words, size_t count, buffer *ids) {
    if (m->cache)
        encode_through_cache(m, words, count, ids);
    else
        for (size_t i = 0; i < count; i++)
            m->kind->encode(m, words[i].text, words[i].length, ids);
}
