#include "engine/text/models/bpe.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "engine/text/unicode.h"

enum { CACHE_SLOTS = 1 << 17, CACHED_BYTES = 16, CACHED_IDS = 3, NO_SYMBOL = -1 };

typedef struct bpe_merge {
    int32_t left, right;
    uint32_t rank; /* From 1; 0 marks an empty slot. */
    int32_t id;
} merge;

/* Half a cache line. Longer words are rare, and are merged each time. */
typedef struct bpe_cached_word {
    uint64_t head, tail; /* With the length, these hold every byte of the word. */
    uint16_t length, count;
    int32_t ids[CACHED_IDS];
} cached_word;

/* A word is a linked list of these. One that was merged into its left neighbour has an id of -1. */
typedef struct {
    int32_t id, previous, next;
} symbol;

/* A pair that could be merged. The lowest key, which is the rank and then the position, goes first. */
typedef struct {
    uint64_t key;
    int32_t id;
} candidate;

/* Printable bytes stand for themselves, and the other 68 take U+0100 upward. */
static uint32_t character_of_byte(uint8_t byte) {
    if (byte <= 0x20)
        return 0x100U + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0x121U + byte - 0x7F;
    return byte == 0xAD ? 0x143 : byte;
}

static int byte_of_character(uint32_t code) {
    uint32_t byte = code < 0x100    ? code
                    : code <= 0x120 ? code - 0x100
                    : code < 0x143  ? code - 0x121 + 0x7F
                                    : 0xAD;
    return character_of_byte((uint8_t)byte) == code ? (int)byte : -1;
}

void bpe_append_bytes(buffer *out, const char *token, size_t length) {
    size_t start = out->size;
    for (size_t at = 0; at < length && !out->failed;) {
        uint32_t code;
        at += unicode_decode(token + at, &code);
        int byte = byte_of_character(code);
        if (byte < 0) {
            out->size = start;
            buffer_append(out, token, length);
            return;
        }
        buffer_append_byte(out, (char)byte);
    }
}

static merge *find_merge(merge *merges, size_t slots, int32_t left, int32_t right) {
    for (size_t at = ((uint64_t)left << 24 | (uint64_t)right) * 0x9E3779B97F4A7C15ULL >> 36;; at++) {
        merge *slot = &merges[at & (slots - 1)];
        if (slot->rank == 0 || (slot->left == left && slot->right == right))
            return slot;
    }
}

/* Zeroed. The tables are read at random, so on small pages most reads would first miss the TLB. */
static void *new_table(size_t bytes) {
    enum { HUGE_PAGE_BYTES = 2 << 20 };
    if (bytes % HUGE_PAGE_BYTES != 0)
        return calloc(1, bytes);
    void *table = aligned_alloc(HUGE_PAGE_BYTES, bytes);
    if (!table)
        return NULL;
    (void)madvise(table, bytes, MADV_HUGEPAGE);
    return memset(table, 0, bytes);
}

static drover_status resize_merges(bpe *b, size_t slots, drover_error *err) {
    merge *merges = new_table(slots * sizeof *merges);
    if (!merges)
        return error_memory(err);
    for (size_t i = 0; i < b->merge_slots; i++)
        if (b->merges[i].rank)
            *find_merge(merges, slots, b->merges[i].left, b->merges[i].right) = b->merges[i];
    free(b->merges);
    b->merges = merges;
    b->merge_slots = slots;
    return DROVER_OK;
}

drover_status bpe_init(bpe *b, const vocabulary *v, drover_error *err) {
    b->vocabulary = v;
    b->unknown_id = -1;
    for (int byte = 0; byte < 256; byte++) {
        char spelling[4];
        b->byte_ids[byte] =
            vocabulary_find(v, spelling, unicode_encode(character_of_byte((uint8_t)byte), spelling));
    }
    b->cache = new_table(CACHE_SLOTS * sizeof *b->cache);
    if (!b->cache)
        return error_memory(err);
    /* Most vocabularies have about a merge a token. */
    return resize_merges(b, v->slot_count ? v->slot_count : 2, err);
}

drover_status bpe_add_merge(bpe *b, const char *joined, size_t left_length, size_t length,
                            drover_error *err) {
    merge m = {
        .left = vocabulary_find(b->vocabulary, joined, left_length),
        .right = vocabulary_find(b->vocabulary, joined + left_length, length - left_length),
        .rank = (uint32_t)b->merge_count + 1,
        .id = vocabulary_find(b->vocabulary, joined, length),
    };
    if (m.left < 0 || m.right < 0 || m.id < 0)
        return error_input(err, "the merge \"%.*s %.*s\" needs a token that the vocabulary lacks",
                           (int)left_length, joined, (int)(length - left_length), joined + left_length);
    if (b->merge_count == VOCABULARY_MAX_IDS)
        return error_input(err, "more than %d merges", VOCABULARY_MAX_IDS);
    if (2 * ++b->merge_count > b->merge_slots)
        TRY(resize_merges(b, 2 * b->merge_slots, err));
    *find_merge(b->merges, b->merge_slots, m.left, m.right) = m;
    return DROVER_OK;
}

void bpe_free(bpe *b) {
    free(b->merges);
    free(b->cache);
    buffer_free(&b->spelling);
    buffer_free(&b->symbols);
    buffer_free(&b->candidates);
}

/* A binary heap, so that a long word costs n log n. */
typedef struct {
    candidate *items;
    size_t count;
} heap;

static void heap_push(heap *h, candidate item) {
    size_t at = h->count++;
    for (; at > 0 && h->items[(at - 1) / 2].key > item.key; at = (at - 1) / 2)
        h->items[at] = h->items[(at - 1) / 2];
    h->items[at] = item;
}

static candidate heap_pop(heap *h) {
    candidate top = h->items[0], last = h->items[--h->count];
    size_t at = 0;
    for (size_t child = 1; child < h->count; at = child, child = 2 * at + 1) {
        child += child + 1 < h->count && h->items[child + 1].key < h->items[child].key;
        if (h->items[child].key >= last.key)
            break;
        h->items[at] = h->items[child];
    }
    h->items[at] = last;
    return top;
}

/* The merge of the symbol at `at` with the next, or NULL. */
static const merge *merge_at(const bpe *b, const symbol *symbols, int32_t at) {
    if (at == NO_SYMBOL || symbols[at].id < 0 || symbols[at].next == NO_SYMBOL)
        return NULL;
    const merge *m = find_merge(b->merges, b->merge_slots, symbols[at].id, symbols[symbols[at].next].id);
    return m->rank ? m : NULL;
}

static void offer(const bpe *b, const symbol *symbols, int32_t at, heap *queue) {
    const merge *m = merge_at(b, symbols, at);
    if (m)
        heap_push(queue, (candidate){(uint64_t)m->rank << 32 | (uint32_t)at, m->id});
}

static void merge_all(const bpe *b, symbol *symbols, int32_t count, heap *queue) {
    for (int32_t at = 0; at < count; at++)
        offer(b, symbols, at, queue);
    while (queue->count > 0) {
        candidate top = heap_pop(queue);
        int32_t at = (int32_t)(top.key & INT32_MAX);
        const merge *m = merge_at(b, symbols, at);
        if (!m || m->id != top.id)
            continue;
        symbol *right = &symbols[symbols[at].next];
        symbols[at].id = m->id;
        symbols[at].next = right->next;
        right->id = -1;
        if (right->next != NO_SYMBOL)
            symbols[right->next].previous = at;
        offer(b, symbols, symbols[at].previous, queue);
        offer(b, symbols, at, queue);
    }
}

static int32_t split_into_bytes(bpe *b, const char *word, size_t length, symbol *symbols) {
    int32_t count = 0;
    bool after_unknown = false;
    for (size_t i = 0; i < length; i++) {
        int32_t id = b->byte_ids[(uint8_t)word[i]];
        bool fused = id < 0 && after_unknown && b->fuse_unknown;
        after_unknown = id < 0;
        id = id < 0 ? b->unknown_id : id;
        b->dropped_bytes += id < 0;
        if (id < 0 || fused)
            continue;
        symbols[count] = (symbol){id, count - 1, count + 1};
        count++;
    }
    if (count > 0)
        symbols[count - 1].next = NO_SYMBOL;
    return count;
}

static int32_t find_whole(bpe *b, const char *word, size_t length) {
    size_t size = 0;
    for (size_t i = 0; i < length; i++)
        size += unicode_encode(character_of_byte((uint8_t)word[i]), b->spelling.data + size);
    return vocabulary_find(b->vocabulary, b->spelling.data, size);
}

static void encode_anew(bpe *b, const char *word, size_t length, buffer *ids) {
    /* Each merge takes one candidate and offers at most two. */
    if (length > INT32_MAX || !buffer_reserve(&b->symbols, length * sizeof(symbol)) ||
        !buffer_reserve(&b->candidates, 2 * length * sizeof(candidate)) ||
        !buffer_reserve(&b->spelling, 2 * length)) {
        buffer_free(&b->symbols);
        buffer_free(&b->candidates);
        buffer_free(&b->spelling);
        ids->failed = true;
        return;
    }
    int32_t whole = b->ignore_merges ? find_whole(b, word, length) : -1;
    if (whole >= 0) {
        buffer_append(ids, &whole, sizeof whole);
        return;
    }
    symbol *symbols = BUFFER_ITEMS(&b->symbols, symbol);
    int32_t count = split_into_bytes(b, word, length, symbols);
    merge_all(b, symbols, count, &(heap){BUFFER_ITEMS(&b->candidates, candidate), 0});
    for (int32_t at = count ? 0 : NO_SYMBOL; at != NO_SYMBOL; at = symbols[at].next)
        buffer_append(ids, &symbols[at].id, sizeof(int32_t));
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

static void encode_and_cache(bpe *b, const char *word, size_t length, cached_word *slots, buffer *ids) {
    size_t start = ids->size;
    uint64_t dropped = b->dropped_bytes;
    encode_anew(b, word, length, ids);
    size_t bytes = ids->size - start;
    if (ids->failed || bytes > sizeof slots->ids || b->dropped_bytes != dropped)
        return;
    slots[1] = slots[0];
    slots[0] = make_key(word, length);
    slots->count = (uint16_t)(bytes / sizeof(int32_t));
    memcpy(slots->ids, ids->data + start, bytes);
}

static bool same_word(const cached_word *a, const cached_word *b) {
    return ((a->head ^ b->head) | (a->tail ^ b->tail) | (a->length ^ b->length)) == 0;
}

void bpe_encode(bpe *b, const text_piece *words, size_t count, buffer *ids) {
    /* The cache is too large for the CPU's own, so all of the words' slots are fetched at once. */
    cached_word keys[PIECE_BATCH];
    cached_word *slots[PIECE_BATCH];
    for (size_t i = 0; i < count; i++) {
        keys[i] = make_key(words[i].text, words[i].length);
        uint64_t hash = (keys[i].head * 0x9E3779B97F4A7C15ULL + keys[i].tail) * 0xBF58476D1CE4E5B9ULL;
        slots[i] = &b->cache[hash >> 47 & (CACHE_SLOTS - 2)];
        __builtin_prefetch(slots[i]);
    }
    for (size_t i = 0; i < count; i++) {
        /* Each word has two slots, of which the first was filled last. */
        const cached_word *slot = slots[i] + !same_word(slots[i], &keys[i]);
        if (words[i].length > CACHED_BYTES) {
            encode_anew(b, words[i].text, words[i].length, ids);
        } else if (!same_word(slot, &keys[i])) {
            encode_and_cache(b, words[i].text, words[i].length, slots[i], ids);
        } else if (ids->capacity - ids->size > sizeof slot->ids || buffer_reserve(ids, sizeof slot->ids)) {
            memcpy(ids->data + ids->size, slot->ids, sizeof slot->ids);
            ids->size += slot->count * sizeof(int32_t);
        }
    }
}
