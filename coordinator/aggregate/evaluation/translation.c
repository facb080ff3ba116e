#include "coordinator/aggregate/evaluation/translation.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "common/arena.h"
#include "common/regex.h"
#include "common/table.h"
#include "coordinator/aggregate/evaluation/translation_edits.h"

enum { BLEU_ORDERS = 4, CHRF_ORDERS = 6 };

/* A row's counts. BLEU: these two, then MATCHED and OFFERED for each order. TER: its edits, then the second.
 * chrF: a triple for each order. */
enum { REPLY_LENGTH, REFERENCE_LENGTH, MATCHED, OFFERED = MATCHED + BLEU_ORDERS };
enum { EDITS = REPLY_LENGTH };
enum { IN_REPLY, IN_REFERENCE, IN_BOTH, TRIPLE };

/* ---- Texts as numbered units: words, or for chrF characters ---- */

/* The tokenizer of NIST's mteval-v13a: punctuation stands apart, but for points and commas within numbers. */
static const char *const v13a_rules[][2] = {
    {"\\s+\\Z", ""},
    {"<skipped>", ""},
    {"-\n", ""},
    {"&quot;", "\""},
    {"&amp;", "&"},
    {"&lt;", "<"},
    {"&gt;", ">"},
    {"\\A|\\Z|([!-&(-+/:-@\\[-`{-~])", " \\1 "},
    {"([^0-9])([.,])", "\\1 \\2 "},
    {"([.,])([^0-9])", " \\1 \\2"},
    {"([0-9])-", "\\1 - "},
};

static drover_status rewrite(buffer *text, const char *pattern, const char *replacement, drover_error *err) {
    regex *re;
    buffer out = {0};
    TRY(regex_compile(pattern, strlen(pattern), REGEX_PYTHON, &re, err));
    drover_status status = regex_replace(re, buffer_text(text), text->size, replacement, 0, &out, err);
    regex_free(re);
    buffer_free(text);
    *text = out;
    return status;
}

static void append_lower_case(buffer *out, const char *text) {
    utf8proc_int32_t code;
    utf8proc_uint8_t bytes[4];
    for (utf8proc_ssize_t size; *text && (size = utf8proc_iterate((const uint8_t *)text, -1, &code)) > 0;
         text += size)
        buffer_append(out, bytes, (size_t)utf8proc_encode_char(utf8proc_tolower(code), bytes));
}

typedef struct {
    metric_kind kind;
    regex *unit;
    text_table numbers;
    arena memory;
} splitter;

static drover_status split(splitter *s, const char *source, translation_units *out, drover_error *err) {
    buffer text = {0};
    if (s->kind == METRIC_TER)
        append_lower_case(&text, source);
    else
        buffer_append_text(&text, source);
    drover_status status = buffer_status(&text, err);
    for (size_t i = 0; status == DROVER_OK && s->kind == METRIC_BLEU && i < ARRAY_COUNT(v13a_rules); i++)
        status = rewrite(&text, v13a_rules[i][0], v13a_rules[i][1], err);
    *out = (translation_units){.items = ARENA_NEW(&s->memory, uint32_t, text.size)};
    if (status == DROVER_OK)
        status = arena_status(&s->memory, err);
    regex_scan scan = {.re = s->unit, .text = buffer_text(&text), .length = text.size};
    while (status == DROVER_OK && (status = regex_next(&scan, err)) == DROVER_OK && scan.found) {
        regex_span unit = regex_group(s->unit, 0);
        out->items[out->count] = text_table_add(&s->numbers, text.data + unit.start, unit.end - unit.start);
        status = out->items[out->count++] == TABLE_NONE ? error_memory(err) : DROVER_OK;
    }
    buffer_free(&text);
    return status;
}

/* ---- N-grams ---- */

static size_t ngram_count(const translation_units *text, size_t n) {
    return text->count < n ? 0 : text->count - n + 1;
}

/* The reply's n-grams that a reference has, each at most as often as any one reference has it. */
static drover_status count_matches(const translation_units *reply, const translation_units *references,
                                   size_t count, size_t n, double *matches, drover_error *err) {
    size_t offered = ngram_count(reply, n), bytes = n * sizeof *reply->items;
    struct tally {
        uint32_t in_reply, in_reference, allowed;
    } *tallies = calloc(offered + 1, sizeof *tallies);
    text_table grams = {0};
    bool failed = !tallies;
    for (size_t i = 0; !failed && i < offered; i++) {
        uint32_t gram = text_table_add(&grams, reply->items + i, bytes);
        if (!(failed = gram == TABLE_NONE))
            tallies[gram].in_reply++;
    }
    *matches = 0;
    for (const translation_units *reference = references; !failed && reference < references + count;
         reference++) {
        for (size_t i = 0; i < offered; i++)
            tallies[i].in_reference = 0;
        for (size_t i = 0; i < ngram_count(reference, n); i++) {
            uint32_t gram = text_table_find(&grams, reference->items + i, bytes);
            struct tally *t = gram == TABLE_NONE ? NULL : &tallies[gram];
            if (t && ++t->in_reference > t->allowed && t->allowed < t->in_reply) {
                t->allowed++;
                ++*matches;
            }
        }
    }
    text_table_free(&grams);
    free(tallies);
    return failed ? error_memory(err) : DROVER_OK;
}

/* ---- The three metrics ---- */

/* The reference's length is the one nearest to the reply's, and the shorter of two as near. */
static drover_status count_bleu(const translation_units *reply, const translation_units *references,
                                size_t count, double *counts, drover_error *err) {
    double length = counts[REPLY_LENGTH] = (double)reply->count;
    for (size_t i = 0; i < count; i++) {
        double other = (double)references[i].count;
        if (i == 0 || fabs(other - length + 0.25) < fabs(counts[REFERENCE_LENGTH] - length + 0.25))
            counts[REFERENCE_LENGTH] = other;
    }
    for (size_t n = 1; n <= BLEU_ORDERS; n++) {
        counts[OFFERED + n - 1] = (double)ngram_count(reply, n);
        TRY(count_matches(reply, references, count, n, &counts[MATCHED + n - 1], err));
    }
    return DROVER_OK;
}

/* The geometric mean of four precisions, times a penalty for brevity. The k-th order without a match counts
 * as having 2^-k of one. */
static double score_bleu(const double *sums) {
    if (sums[MATCHED] == 0 || sums[OFFERED + BLEU_ORDERS - 1] == 0)
        return 0;
    double logs = 0, share = 1;
    for (size_t i = 0; i < BLEU_ORDERS; i++)
        logs += log((sums[MATCHED + i] > 0 ? sums[MATCHED + i] : (share /= 2)) / sums[OFFERED + i]);
    return 100 * exp(logs / BLEU_ORDERS + fmin(0, 1 - sums[REFERENCE_LENGTH] / sums[REPLY_LENGTH]));
}

/* F2 of the mean precision and the mean recall, over the orders that both sides reach. */
static double score_chrf(const double *sums) {
    double precision = 0, recall = 0, orders = 0;
    for (size_t n = 0; n < CHRF_ORDERS; n++, sums += TRIPLE) {
        if (sums[IN_REPLY] > 0 && sums[IN_REFERENCE] > 0) {
            precision += sums[IN_BOTH] / sums[IN_REPLY];
            recall += sums[IN_BOTH] / sums[IN_REFERENCE];
            orders++;
        }
    }
    return precision > 0 ? 100 * 5 * precision * recall / (orders * (4 * precision + recall)) : 0;
}

/* Against the reference that suits the reply best. */
static drover_status count_chrf(const translation_units *reply, const translation_units *references,
                                size_t count, double *counts, drover_error *err) {
    for (size_t i = 0; i < count; i++) {
        double these[TRANSLATION_COUNTS], *triple = these;
        for (size_t n = 1; n <= CHRF_ORDERS; n++, triple += TRIPLE) {
            triple[IN_REFERENCE] = (double)ngram_count(&references[i], n);
            triple[IN_REPLY] = triple[IN_REFERENCE] > 0 ? (double)ngram_count(reply, n) : 0;
            TRY(count_matches(reply, &references[i], 1, n, &triple[IN_BOTH], err));
        }
        if (i == 0 || score_chrf(these) > score_chrf(counts))
            memcpy(counts, these, sizeof these);
    }
    return DROVER_OK;
}

/* The fewest edits to any reference, over the references' mean length. */
static drover_status count_ter(const translation_units *reply, const translation_units *references,
                               size_t count, double *counts, drover_error *err) {
    for (size_t i = 0; i < count; i++) {
        size_t edits;
        TRY(translation_edits(reply, &references[i], &edits, err));
        counts[EDITS] = i ? fmin(counts[EDITS], (double)edits) : (double)edits;
        counts[REFERENCE_LENGTH] += (double)references[i].count / (double)count;
    }
    return DROVER_OK;
}

static drover_status count_all(splitter *s, const char *reply, char *const *references, size_t count,
                               double *counts, drover_error *err) {
    translation_units *texts = ARENA_NEW(&s->memory, translation_units, 1 + count);
    if (!texts)
        return error_memory(err);
    for (size_t i = 0; i <= count; i++)
        TRY(split(s, i ? references[i - 1] : reply, &texts[i], err));
    return (s->kind == METRIC_BLEU   ? count_bleu
            : s->kind == METRIC_CHRF ? count_chrf
                                     : count_ter)(texts, texts + 1, count, counts, err);
}

drover_status translation_counts(metric_kind kind, const char *reply, char *const *references, size_t count,
                                 double counts[TRANSLATION_COUNTS], drover_error *err) {
    const char *unit = kind == METRIC_CHRF ? "\\S" : "\\S+";
    splitter s = {.kind = kind};
    memset(counts, 0, TRANSLATION_COUNTS * sizeof *counts);
    TRY(regex_compile(unit, strlen(unit), REGEX_PYTHON, &s.unit, err));
    drover_status status = count_all(&s, reply, references, count, counts, err);
    regex_free(s.unit);
    text_table_free(&s.numbers);
    arena_free(&s.memory);
    return status;
}

double translation_score(metric_kind kind, const double sums[TRANSLATION_COUNTS]) {
    if (kind != METRIC_TER)
        return kind == METRIC_BLEU ? score_bleu(sums) : score_chrf(sums);
    return 100 * (sums[REFERENCE_LENGTH] > 0 ? sums[EDITS] / sums[REFERENCE_LENGTH] : sums[EDITS] > 0);
}
