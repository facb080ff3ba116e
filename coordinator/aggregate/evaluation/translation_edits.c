#include "coordinator/aggregate/evaluation/translation_edits.h"

#include <math.h>
#include <string.h>

#include "common/arena.h"

enum { MAX_PHRASE = 10, MAX_DISTANCE = 50, BEAM = 25, MAX_TRIES = 1000, FAR = 1 << 30 };

typedef struct {
    long gain, length, start, target;
} shift;

typedef struct {
    const uint32_t *reference;
    uint32_t *words, *shifted;
    long count, reference_count;

    /* Levenshtein's table within `beam` of its diagonal: row i holds the columns from first_column(i). */
    int32_t *costs;
    long beam, width;
    double slope;

    /* Of the last alignment: which words are wrong, and how many of the reply's each reference word follows.
     */
    bool *wrong, *missed;
    long *place;
    long tries;
} search;

static long first_column(const search *s, long row) {
    long column = (long)((double)row * s->slope) - s->beam;
    return column > 0 ? column : 0;
}

static long end_column(const search *s, long row) {
    long column = (long)((double)row * s->slope) + s->beam;
    return row == s->count || column > s->reference_count ? s->reference_count + 1 : column;
}

static int32_t cost(const search *s, long row, long column) {
    if (row == 0)
        return column < 0 ? FAR : (int32_t)column;
    long first = first_column(s, row);
    return column < first || column >= end_column(s, row) ? FAR : s->costs[row * s->width + column - first];
}

static int32_t by_diagonal(const search *s, const uint32_t *words, long row, long column) {
    return row && column ? cost(s, row - 1, column - 1) + (words[row - 1] != s->reference[column - 1]) : FAR;
}

static long distance(search *s, const uint32_t *words) {
    for (long row = 1; row <= s->count; row++) {
        int32_t left = FAR, *cell = &s->costs[row * s->width];
        for (long column = first_column(s, row), end = end_column(s, row); column < end; column++) {
            int32_t diagonal = by_diagonal(s, words, row, column), above = cost(s, row - 1, column);
            int32_t straight = 1 + (above < left ? above : left);
            *cell++ = left = diagonal < straight ? diagonal : straight;
        }
    }
    return cost(s, s->count, s->reference_count);
}

/* Walks back through the table of `words`. A tie goes to the diagonal, then to dropping a word of the reply.
 */
static void align(search *s) {
    for (long row = s->count, column = s->reference_count; row || column;) {
        int32_t here = cost(s, row, column);
        bool diagonal = by_diagonal(s, s->words, row, column) == here;
        bool drops = !diagonal && row && (!column || cost(s, row - 1, column) + 1 == here);
        bool same = diagonal && s->words[row - 1] == s->reference[column - 1];
        if (!drops) {
            s->place[--column] = row;
            s->missed[column] = !same;
        }
        if (diagonal || drops)
            s->wrong[--row] = !same;
    }
}

/* A target within the phrase or at its end counts from the phrase's start, as in tercom. */
static void apply(const search *s, shift move, uint32_t *out) {
    long to = move.target > move.start + move.length ? move.target - move.length : move.target;
    to = to < s->count - move.length ? to : s->count - move.length;
    for (long i = 0, from = 0; i < s->count; i++) {
        if (i >= to && i < to + move.length) {
            out[i] = s->words[move.start + i - to];
        } else {
            from += from == move.start ? move.length : 0;
            out[i] = s->words[from++];
        }
    }
}

static bool is_better(shift a, shift b) {
    return a.gain != b.gain       ? a.gain > b.gain
           : a.length != b.length ? a.length > b.length
           : a.start != b.start   ? a.start < b.start
                                  : a.target < b.target;
}

/* Tries the phrase at each place where the reference's words from `at` - 1 on are aligned. */
static void try_phrase(search *s, long before, shift move, long at, shift *best) {
    move.target = -1;
    for (long i = at - 1; i < at + move.length; i++) {
        long target = i < 0 ? 0 : s->place[i];
        if (target == move.target)
            continue;
        move.target = target;
        apply(s, move, s->shifted);
        move.gain = before - distance(s, s->shifted);
        s->tries++;
        if (is_better(move, *best))
            *best = move;
    }
}

/* A phrase is worth moving if the reference has it elsewhere, and both places hold an error now. */
static shift best_shift(search *s, long before) {
    shift best = {0};
    for (long start = 0; start < s->count; start++) {
        long at = start > MAX_DISTANCE ? start - MAX_DISTANCE : 0;
        for (; at < s->reference_count && at <= start + MAX_DISTANCE; at++) {
            bool wrong = false, missed = false;
            for (long n = 0; n < MAX_PHRASE && start + n < s->count && at + n < s->reference_count &&
                             s->words[start + n] == s->reference[at + n] && s->tries < MAX_TRIES;
                 n++) {
                wrong |= s->wrong[start + n];
                missed |= s->missed[at + n];
                if (wrong && missed && (s->place[at] <= start || s->place[at] > start + n + 1))
                    try_phrase(s, before, (shift){.length = n + 1, .start = start}, at, &best);
            }
        }
    }
    return best;
}

static size_t count_edits(search *s) {
    for (long shifts = 0;; shifts++) {
        long rest = distance(s, s->words);
        align(s);
        shift best = best_shift(s, rest);
        if (s->tries >= MAX_TRIES || best.gain <= 0)
            return (size_t)(shifts + rest);
        apply(s, best, s->shifted);
        memcpy(s->words, s->shifted, (size_t)s->count * sizeof *s->words);
    }
}

drover_status translation_edits(const translation_units *reply, const translation_units *reference,
                                size_t *edits, drover_error *err) {
    *edits = reply->count + reference->count;
    if (!reply->count || !reference->count)
        return DROVER_OK;
    arena memory = {0};
    search s = {.reference = reference->items,
                .words = arena_copy(&memory, reply->items, reply->count * sizeof *reply->items),
                .shifted = ARENA_NEW(&memory, uint32_t, reply->count),
                .count = (long)reply->count,
                .reference_count = (long)reference->count,
                .slope = (double)reference->count / (double)reply->count,
                .wrong = ARENA_NEW(&memory, bool, reply->count),
                .missed = ARENA_NEW(&memory, bool, reference->count),
                .place = ARENA_NEW(&memory, long, reference->count)};
    s.beam = s.slope / 2 > BEAM ? (long)ceil(s.slope / 2 + BEAM) : BEAM;
    s.width = 2 * s.beam;
    s.costs = ARENA_NEW(&memory, int32_t, (reply->count + 1) * (size_t)s.width);
    drover_status status = arena_status(&memory, err);
    if (status == DROVER_OK)
        *edits = count_edits(&s);
    arena_free(&memory);
    return status;
}
