/* Byte-pair encoding: a word starts as single symbols, and the pair of lowest rank is merged until none is
 * left. */
#include "engine/text/models/model.h"
#include "engine/text/spec.h"
#include "engine/text/unicode.h"

enum { NO_SYMBOL = -1 };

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

/* Gives the bytes that a token spells, or the token itself if it is not spelt in bytes. */
static void decode(const token_model *m, const char *token, size_t length, bool first, buffer *out) {
    (void)m, (void)first;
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

static uint32_t hash_pair(int32_t left, int32_t right) {
    return table_hash_u64((uint64_t)left << 32 | (uint32_t)right);
}

static inline bpe_merge *find_merge(const token_model *m, int32_t left, int32_t right) {
    bpe_merge *merges = BUFFER_ITEMS(&m->bpe.merges, bpe_merge);
    for (table_search s = table_find(&m->bpe.index, hash_pair(left, right)); table_next(&s);)
        if (merges[s.item].left == left && merges[s.item].right == right)
            return &merges[s.item];
    return NULL;
}

drover_status bpe_add_merge(token_model *m, const char *joined, size_t left_length, size_t length,
                            drover_error *err) {
    size_t count = BUFFER_COUNT(&m->bpe.merges, bpe_merge);
    bpe_merge merge = {
        .left = vocabulary_find(&m->vocabulary, joined, left_length),
        .right = vocabulary_find(&m->vocabulary, joined + left_length, length - left_length),
        .id = vocabulary_find(&m->vocabulary, joined, length),
        .rank = (uint32_t)count,
    };
    if (merge.left < 0 || merge.right < 0 || merge.id < 0)
        return error_input(err, "the merge \"%.*s %.*s\" needs a token that the vocabulary lacks",
                           (int)left_length, joined, (int)(length - left_length), joined + left_length);
    if (count == VOCABULARY_MAX_IDS)
        return error_input(err, "more than %d merges", VOCABULARY_MAX_IDS);
    /* Most vocabularies have about a merge a token. */
    if (count == 0 && !table_reserve(&m->bpe.index, m->vocabulary.index.count))
        return error_memory(err);
    bpe_merge *earlier = find_merge(m, merge.left, merge.right);
    if (earlier)
        *earlier = merge;
    buffer_append(&m->bpe.merges, &merge, sizeof merge);
    if (m->bpe.merges.failed ||
        (!earlier && !table_add(&m->bpe.index, hash_pair(merge.left, merge.right), (uint32_t)count)))
        return error_memory(err);
    return DROVER_OK;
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
static const bpe_merge *merge_at(const token_model *m, const symbol *symbols, int32_t at) {
    if (at == NO_SYMBOL || symbols[at].id < 0 || symbols[at].next == NO_SYMBOL)
        return NULL;
    return find_merge(m, symbols[at].id, symbols[symbols[at].next].id);
}

static void offer(const token_model *m, const symbol *symbols, int32_t at, heap *queue) {
    const bpe_merge *merge = merge_at(m, symbols, at);
    if (merge)
        heap_push(queue, (candidate){(uint64_t)merge->rank << 32 | (uint32_t)at, merge->id});
}

static void merge_all(const token_model *m, symbol *symbols, int32_t count, heap *queue) {
    for (int32_t at = 0; at < count; at++)
        offer(m, symbols, at, queue);
    while (queue->count > 0) {
        candidate top = heap_pop(queue);
        int32_t at = (int32_t)(top.key & INT32_MAX);
        const bpe_merge *merge = merge_at(m, symbols, at);
        if (!merge || merge->id != top.id)
            continue;
        symbol *right = &symbols[symbols[at].next];
        symbols[at].id = merge->id;
        symbols[at].next = right->next;
        right->id = -1;
        if (right->next != NO_SYMBOL)
            symbols[right->next].previous = at;
        offer(m, symbols, symbols[at].previous, queue);
        offer(m, symbols, at, queue);
    }
}

static int32_t split_into_bytes(token_model *m, const char *word, size_t length, symbol *symbols) {
    int32_t count = 0;
    bool after_unknown = false;
    for (size_t i = 0; i < length; i++) {
        int32_t id = m->byte_ids[(uint8_t)word[i]];
        bool fused = id < 0 && after_unknown && m->bpe.fuse_unknown;
        after_unknown = id < 0;
        id = id < 0 ? m->unknown_id : id;
        m->dropped_bytes += id < 0;
        if (id < 0 || fused)
            continue;
        symbols[count] = (symbol){id, count - 1, count + 1};
        count++;
    }
    if (count > 0)
        symbols[count - 1].next = NO_SYMBOL;
    return count;
}

static int32_t find_whole(const token_model *m, const char *word, size_t length, char *spelling) {
    size_t size = 0;
    for (size_t i = 0; i < length; i++)
        size += unicode_encode(character_of_byte((uint8_t)word[i]), spelling + size);
    return vocabulary_find(&m->vocabulary, spelling, size);
}

static void encode(token_model *m, const char *word, size_t length, buffer *ids) {
    /* Each merge takes one candidate and offers at most two. */
    size_t bytes = length > INT32_MAX ? PTRDIFF_MAX : length * (2 * sizeof(candidate) + sizeof(symbol));
    candidate *candidates = token_model_scratch(m, bytes, ids);
    if (!candidates)
        return;
    int32_t whole = m->bpe.ignore_merges ? find_whole(m, word, length, (char *)candidates) : -1;
    if (whole >= 0) {
        buffer_append(ids, &whole, sizeof whole);
        return;
    }
    symbol *symbols = (symbol *)(candidates + 2 * length);
    int32_t count = split_into_bytes(m, word, length, symbols);
    merge_all(m, symbols, count, &(heap){candidates, 0});
    for (int32_t at = count ? 0 : NO_SYMBOL; at != NO_SYMBOL; at = symbols[at].next)
        buffer_append(ids, &symbols[at].id, sizeof(int32_t));
}

static size_t span(const token_model *m, int32_t id) {
    size_t length;
    const char *token = vocabulary_token(&m->vocabulary, id, &length);
    return unicode_count(token, length);
}

static drover_status configure(token_model *m, const json_t *spec, drover_error *err) {
    if (!m->byte_level)
        return error_input(err, "BPE without the ByteLevel pre-tokenizer is not supported");
    const char *unsupported = json_get_double(spec, "dropout", 0) != 0      ? "dropout"
                              : spec_get_flag(spec, "byte_fallback", false) ? "byte_fallback"
                              : json_get_text(spec, "continuing_subword_prefix", "")[0]
                                  ? "continuing_subword_prefix"
                              : json_get_text(spec, "end_of_word_suffix", "")[0] ? "end_of_word_suffix"
                                                                                 : NULL;
    if (unsupported)
        return error_input(err, "BPE with %s is not supported", unsupported);
    m->bpe.fuse_unknown = spec_get_flag(spec, "fuse_unk", false);
    m->bpe.ignore_merges = spec_get_flag(spec, "ignore_merges", false);
    const char *unknown = json_get_text(spec, "unk_token", NULL);
    m->unknown_id = unknown ? vocabulary_find(&m->vocabulary, unknown, strlen(unknown)) : -1;
    for (int byte = 0; byte < 256; byte++) {
        char spelling[4];
        m->byte_ids[byte] = vocabulary_find(&m->vocabulary, spelling,
                                            unicode_encode(character_of_byte((uint8_t)byte), spelling));
    }
    return DROVER_OK;
}

const token_model_kind BPE_MODEL = {"BPE", "merges", true, configure, encode, span, decode};
