/* Unigram: each token has a log-probability, and a word is cut where their sum is highest, by Viterbi. */
#include <math.h>
#include <stdlib.h>

#include "engine/text/models/model.h"
#include "engine/text/spec.h"
#include "engine/text/unicode.h"

enum { REACH_SLOTS = 1 << 18, MAX_TOKEN_BYTES = UINT8_MAX, UNKNOWN_PENALTY = 10 };

/* The best way to reach a place in the word: its last token, and where that starts. */
typedef struct {
    double score;
    uint32_t start;
    int32_t id; /* -1 until there is a way. */
} path;

/* Tokens that start with the same two characters share a slot, which has the length of the longest. It ends
 * the search as soon as a trie would, and takes no time to build. */
static uint8_t *reach_of(const token_model *m, uint32_t first, uint32_t second) {
    return &m->unigram.reach[table_hash_u64((uint64_t)first << 32 | second) % REACH_SLOTS];
}

/* As in the reference, of equal scores the first stays. */
static void offer(path *best, size_t start, size_t end, int32_t id, double score) {
    score += best[start].score;
    if (best[end].id < 0 || score > best[end].score)
        best[end] = (path){score, (uint32_t)start, id};
}

static void find_paths(const token_model *m, const char *word, size_t length, path *best) {
    const double *scores = BUFFER_ITEMS(&m->unigram.scores, double);
    for (size_t at = 0; at <= length; at++)
        best[at] = (path){.id = -1};
    for (size_t start = 0, next; start < length; start = next) {
        uint32_t first, second;
        next = start + unicode_decode(word + start, &first);
        int32_t id = vocabulary_find(&m->vocabulary, word + start, next - start);
        offer(best, start, next, id < 0 ? m->unknown_id : id, id < 0 ? m->unigram.unknown_score : scores[id]);
        if (next == length)
            break;
        unicode_decode(word + next, &second);
        for (size_t end = next, limit = start + *reach_of(m, first, second); end < length && end < limit;) {
            end += unicode_decode(word + end, &second);
            if ((id = vocabulary_find(&m->vocabulary, word + start, end - start)) >= 0)
                offer(best, start, end, id, scores[id]);
        }
    }
}

static void append_unknown(const token_model *m, const char *text, size_t length, buffer *ids) {
    int32_t id = vocabulary_find(&m->vocabulary, text, length);
    if (id < 0 && token_model_has_bytes(m, text, length)) {
        for (size_t i = length; i-- > 0;)
            buffer_append(ids, &m->byte_ids[(uint8_t)text[i]], sizeof id);
        return;
    }
    buffer_append(ids, id < 0 ? &m->unknown_id : &id, sizeof id);
}

static void encode(token_model *m, const char *word, size_t length, buffer *ids) {
    path *best = token_model_scratch(m, length < INT32_MAX ? (length + 1) * sizeof *best : PTRDIFF_MAX, ids);
    if (!best)
        return;
    find_paths(m, word, length, best);
    /* The path is followed from its end, and a run of unknown characters is one token. */
    size_t low = BUFFER_COUNT(ids, int32_t);
    for (size_t end = length, start; end > 0; end = start) {
        start = best[end].start;
        if (best[end].id != m->unknown_id) {
            buffer_append(ids, &best[end].id, sizeof(int32_t));
            continue;
        }
        while (start > 0 && best[start].id == m->unknown_id)
            start = best[start].start;
        append_unknown(m, word + start, end - start, ids);
    }
    int32_t *found = BUFFER_ITEMS(ids, int32_t);
    for (size_t high = BUFFER_COUNT(ids, int32_t); low + 1 < high; low++, high--) {
        int32_t id = found[low];
        found[low] = found[high - 1];
        found[high - 1] = id;
    }
}

drover_status unigram_add_token(token_model *m, const char *token, size_t length, double score,
                                drover_error *err) {
    TRY(vocabulary_add(&m->vocabulary, token, length, (int64_t)BUFFER_COUNT(&m->unigram.scores, double),
                       err));
    buffer_append(&m->unigram.scores, &score, sizeof score);
    return buffer_status(&m->unigram.scores, err);
}

static drover_status configure(token_model *m, const json_t *spec, drover_error *err) {
    size_t count = BUFFER_COUNT(&m->unigram.scores, double);
    json_int_t unknown = json_get_integer(spec, "unk_id", -1);
    if (m->byte_level)
        return error_input(err, "Unigram with the ByteLevel pre-tokenizer is not supported");
    if (count == 0 || count != vocabulary_id_limit(&m->vocabulary))
        return error_input(err, "Unigram's vocabulary must be a list of tokens with scores");
    if (unknown < 0 || (size_t)unknown >= count)
        return error_input(err, "Unigram's unk_id is absent, or is no token's");
    if (m->vocabulary.longest > MAX_TOKEN_BYTES)
        return error_input(err, "Unigram has a token of more than %d bytes", MAX_TOKEN_BYTES);
    m->unknown_id = (int32_t)unknown;
    token_model_find_bytes(m, spec_get_flag(spec, "byte_fallback", false));
    if (!(m->unigram.reach = calloc(REACH_SLOTS, 1)))
        return error_memory(err);
    double lowest = INFINITY;
    for (size_t id = 0, length; id < count; id++) {
        const char *token = vocabulary_token(&m->vocabulary, (int32_t)id, &length);
        uint32_t first, second;
        size_t next = unicode_decode(token, &first);
        if (next < length && unicode_decode(token + next, &second) && *reach_of(m, first, second) < length)
            *reach_of(m, first, second) = (uint8_t)length;
        lowest = fmin(lowest, BUFFER_ITEMS(&m->unigram.scores, double)[id]);
    }
    m->unigram.unknown_score = lowest - UNKNOWN_PENALTY;
    return DROVER_OK;
}

const token_model_kind UNIGRAM_MODEL = {"Unigram", "unk_id", true, configure, encode, token_model_spelt_bytes,
                                        NULL};
