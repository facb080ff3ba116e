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

static bool starts_word(const char *text, size_t length) {
    return length >= strlen(UNICODE_METASPACE) &&
           memcmp(text, UNICODE_METASPACE, strlen(UNICODE_METASPACE)) == 0;
}

drover_status bpe_add_merge(token_model *m, const char *joined, size_t left_length, size_t length,
                            drover_error *err) {
    return bpe_add_ranked_merge(m, joined, left_length, length,
                                (uint32_t)BUFFER_COUNT(&m->bpe.merges, bpe_merge), err);
}

drover_status bpe_add_ranked_merge(token_model *m, const char *joined, size_t left_length, size_t length,
                                   uint32_t rank, drover_error *err) {
    size_t count = BUFFER_COUNT(&m->bpe.merges, bpe_merge);
    bpe_merge merge = {
        .left = vocabulary_find(&m->vocabulary, joined, left_length),
        .right = vocabulary_find(&m->vocabulary, joined + left_length, length - left_length),
        .id = vocabulary_find(&m->vocabulary, joined, length),
        .rank = rank,
    };
    if (merge.left < 0 || merge.right < 0 || merge.id < 0)
        return error_input(err, "the merge \"%.*s %.*s\" needs a token that the vocabulary lacks",
                           (int)left_length, joined, (int)(length - left_length), joined + left_length);
    if (count == VOCABULARY_MAX_IDS)
        return error_input(err, "more than %d merges", VOCABULARY_MAX_IDS);
    /* Most vocabularies have about a merge a token. */
    if (count == 0 && !table_reserve(&m->bpe.index, m->vocabulary.index.count))
        return error_memory(err);
    if (left_length > 0 && starts_word(joined + left_length, length - left_length)) {
        m->bpe.joins_space[(uint8_t)joined[left_length - 1]] = true;
        /* A byte's token does not end as its text does. */
        if (left_length >= 6 && memcmp(joined + left_length - 6, "<0x", 3) == 0)
            memset(m->bpe.joins_space, true, sizeof m->bpe.joins_space);
    }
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

static void push_symbol(symbol *symbols, int32_t *count, int32_t id) {
    symbols[*count] = (symbol){id, *count - 1, *count + 1};
    ++*count;
}

/* A symbol is a byte at the byte level. Else it is a character, or failing that its bytes. */
static int32_t split_into_symbols(token_model *m, const char *word, size_t length, symbol *symbols) {
    int32_t count = 0;
    bool owes_unknown = false; /* As in the reference, bytes that follow it go before it. */
    for (size_t at = 0, size; at < length; at += size) {
        uint32_t code;
        size = m->byte_level ? 1 : unicode_decode(word + at, &code);
        int32_t id =
            m->byte_level ? m->byte_ids[(uint8_t)word[at]] : vocabulary_find(&m->vocabulary, word + at, size);
        if (id < 0 && token_model_has_bytes(m, word + at, size)) {
            for (size_t i = 0; i < size; i++)
                push_symbol(symbols, &count, m->byte_ids[(uint8_t)word[at + i]]);
            continue;
        }
        if (owes_unknown && (id >= 0 || !m->bpe.fuse_unknown))
            push_symbol(symbols, &count, m->unknown_id);
        owes_unknown = id < 0 && m->unknown_id >= 0;
        if (id >= 0)
            push_symbol(symbols, &count, id);
        else if (!owes_unknown)
            m->dropped_bytes += size;
    }
    if (owes_unknown)
        push_symbol(symbols, &count, m->unknown_id);
    if (count > 0)
        symbols[count - 1].next = NO_SYMBOL;
    return count;
}

size_t bpe_first_word(const token_model *m, const char *text, size_t length) {
    for (const char *at = text + 1, *end = text + length;
         (at = memchr(at, UNICODE_METASPACE[0], (size_t)(end - at))); at++)
        if (starts_word(at, (size_t)(end - at)) && !m->bpe.joins_space[(uint8_t)at[-1]])
            return (size_t)(at - text);
    return length;
}

static int32_t find_whole(const token_model *m, const char *word, size_t length, char *spelling) {
    if (!m->byte_level)
        return vocabulary_find(&m->vocabulary, word, length);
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
    int32_t count = split_into_symbols(m, word, length, symbols);
    merge_all(m, symbols, count, &(heap){candidates, 0});
    for (int32_t at = count ? 0 : NO_SYMBOL; at != NO_SYMBOL; at = symbols[at].next)
        buffer_append(ids, &symbols[at].id, sizeof(int32_t));
}

static size_t span(const token_model *m, int32_t id) {
    size_t length;
    const char *token = vocabulary_token(&m->vocabulary, id, &length);
    return m->byte_level ? unicode_count(token, length) : token_model_spelt_bytes(m, id);
}

static drover_status configure(token_model *m, const json_t *spec, drover_error *err) {
    const char *unsupported = json_get_double(spec, "dropout", 0) != 0 ? "dropout"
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
    token_model_find_bytes(m, !m->byte_level && spec_get_flag(spec, "byte_fallback", false));
    /* Words may be encoded apart only if nothing is dropped from between them, and none is looked up whole.
     */
    bool lossless =
        m->unknown_id >= 0 || !memmem(m->byte_ids, sizeof m->byte_ids, &(int32_t){-1}, sizeof(int32_t));
    if (!lossless || m->bpe.ignore_merges ||
        vocabulary_find(&m->vocabulary, UNICODE_METASPACE, strlen(UNICODE_METASPACE)) < 0)
        memset(m->bpe.joins_space, true, sizeof m->bpe.joins_space);
    for (int byte = 0; m->byte_level && byte < 256; byte++) {
        char spelling[4];
        m->byte_ids[byte] = vocabulary_find(&m->vocabulary, spelling,
                                            unicode_encode(character_of_byte((uint8_t)byte), spelling));
    }
    return DROVER_OK;
}

const token_model_kind BPE_MODEL = {"BPE", "merges", true, configure, encode, span, decode};
