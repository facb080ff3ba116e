/* The cases of seq2seq: sentence pairs from parallel text or from the seed, in order of length. */
#include <stdlib.h>
#include <string.h>

#include <drover/nets.h>

#include "client/data/sentences.h"
#include "client/prepare/sweep/nets.h"
#include "common/file.h"
#include "common/random.h"

/* The sizes of IWSLT'15's English and Vietnamese vocabularies. */
enum { SEEDED_SOURCE_WORDS = 17191, SEEDED_TARGET_WORDS = 7709, SEEDED_PAIRS = 4096, MARKERS = 3 };

typedef enum { SOURCE, TARGET, SIDES } side;

typedef struct {
    word_list vocabularies[SIDES];
    sentence_list training[SIDES], held_out[SIDES];
} corpus;

/* ---- Input ---- */

static drover_status read_side(preparer *p, arena *memory, const char *const *path,
                               const word_list *vocabulary, sentence_list *out, drover_error *err) {
    uint32_t max_len = p->config->sweep->seq2seq.max_len;
    const char *file;
    TRY(preparer_note_file(p, path, &file, err));
    if (sentences_read(file, vocabulary, max_len, memory, out, err) != DROVER_OK)
        return error_wrap(err, "%s", config_where(p->config, path));
    if (out->cut)
        sweep_note(p, "%zu of the %zu sentences of %s are cut to max_len, %u words", out->cut, out->count,
                   path_name(*path), max_len);
    if (out->unknown_words > out->words / 4)
        sweep_note(p, "%.0f%% of the words of %s are not in its vocabulary",
                   100.0 * (double)out->unknown_words / (double)out->words, path_name(*path));
    return DROVER_OK;
}

static drover_status read_pairs(preparer *p, arena *memory, const corpus *c, const char *const *source,
                                const char *const *target, sentence_list out[SIDES], drover_error *err) {
    TRY(read_side(p, memory, source, &c->vocabularies[SOURCE], &out[SOURCE], err));
    TRY(read_side(p, memory, target, &c->vocabularies[TARGET], &out[TARGET], err));
    size_t count = out[out[SOURCE].filled > out[TARGET].filled ? SOURCE : TARGET].filled;
    if (out[SOURCE].count < count || out[TARGET].count < count)
        return error_input(err, "%s: %s has %zu lines and %s has %zu, so they do not pair up",
                           config_where(p->config, target), *source, out[SOURCE].count, *target,
                           out[TARGET].count);
    out[SOURCE].count = out[TARGET].count = count;
    return DROVER_OK;
}

static drover_status read_corpus(preparer *p, arena *memory, corpus *c, drover_error *err) {
    const config_seq2seq *section = &p->config->sweep->seq2seq;
    const char *const *vocabularies[SIDES] = {&section->source_vocab, &section->target_vocab};
    for (side s = SOURCE; s < SIDES; s++) {
        const char *file;
        TRY(preparer_note_file(p, vocabularies[s], &file, err));
        if (word_list_read(file, memory, &c->vocabularies[s], err) != DROVER_OK)
            return error_wrap(err, "%s", config_where(p->config, vocabularies[s]));
    }
    TRY(read_pairs(p, memory, c, &section->source, &section->target, c->training, err));
    if (!section->test_source)
        return DROVER_OK;
    return read_pairs(p, memory, c, &section->test_source, &section->test_target, c->held_out, err);
}

/* A pair's sides are about as long as each other, and low words are the commoner, so there is something to
 * learn. */
static drover_status seed_corpus(const preparer *p, arena *memory, corpus *c, drover_error *err) {
    uint32_t max_len = p->config->sweep->seq2seq.max_len;
    for (side s = SOURCE; s < SIDES; s++) {
        size_t words = s == SOURCE ? SEEDED_SOURCE_WORDS : SEEDED_TARGET_WORDS;
        c->vocabularies[s] = (word_list){.count = words, .unknown = 0, .start = 1, .end = 2};
        c->training[s] =
            (sentence_list){.items = ARENA_NEW(memory, sentence, SEEDED_PAIRS), .count = SEEDED_PAIRS};
        for (size_t i = 0; i < SEEDED_PAIRS && !memory->failed; i++) {
            uint64_t key = random_at(p->config->experiment.seed, i);
            random_stream stream = {.key = random_at(key, s)};
            uint32_t longest = 1 + (uint32_t)(key % max_len);
            sentence *made = &c->training[s].items[i];
            made->length = longest - (uint32_t)random_below(&stream, longest / 5 + 1);
            made->words = ARENA_NEW(memory, int32_t, made->length);
            for (size_t at = 0; made->words && at < made->length; at++) {
                double unit = random_unit(random_next(&stream));
                made->words[at] = MARKERS + (int32_t)(unit * unit * unit * unit * (double)(words - MARKERS));
            }
        }
    }
    return arena_status(memory, err);
}

/* ---- The message ---- */

static int compare_lengths(const void *a, const void *b, void *user) {
    const sentence_list *sides = user;
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    for (side s = SOURCE; s < SIDES; s++)
        if (sides[s].items[first].length != sides[s].items[second].length)
            return sides[s].items[first].length < sides[s].items[second].length ? -1 : 1;
    return (first > second) - (first < second);
}

static void append_pair(Drover__SweepTranslation *out, const corpus *c, const sentence_list *sides,
                        size_t row) {
    for (side s = SOURCE; s < SIDES; s++) {
        const sentence *words = &sides[s].items[row];
        size_t start = out->n_words;
        if (s == TARGET)
            out->words[out->n_words++] = c->vocabularies[s].start;
        memcpy(out->words + out->n_words, words->words, words->length * sizeof *out->words);
        out->n_words += words->length;
        out->words[out->n_words++] = c->vocabularies[s].end;
        out->lengths[out->n_lengths++] = (uint32_t)(out->n_words - start);
    }
}

static size_t pair_words(const sentence_list *sides, size_t row) {
    return sides[SOURCE].items[row].length + sides[TARGET].items[row].length + MARKERS;
}

static drover_status add_case(preparer *p, arena *memory, corpus *c, uint32_t batch_size, drover_error *err) {
    const config_seq2seq *section = &p->config->sweep->seq2seq;
    uint64_t wanted = (uint64_t)batch_size * p->config->sweep->train_steps;
    size_t count = c->training[SOURCE].count, held_out = c->held_out[SOURCE].count, words = 0, longest = 0;
    uint32_t *rows = sweep_nets_sample(p, memory, wanted, &count);
    if (!rows)
        return error_memory(err);
    /* Neighbours make a batch. Rows that are only compared stay at the end. */
    qsort_r(rows, wanted < count ? wanted : count, sizeof *rows, compare_lengths, c->training);
    for (size_t i = 0; i < held_out + count; i++) {
        size_t length =
            i < held_out ? pair_words(c->held_out, i) : pair_words(c->training, rows[i - held_out]);
        words += length;
        longest = length > longest ? length : longest;
    }

    Drover__SweepTranslation input = DROVER__SWEEP_TRANSLATION__INIT;
    input.source_words = (uint32_t)c->vocabularies[SOURCE].count;
    input.target_words = (uint32_t)c->vocabularies[TARGET].count;
    input.num_layers = section->num_layers;
    input.hidden_size = section->hidden_size;
    input.dropout = section->dropout;
    input.init_scale = section->init_scale;
    input.held_out = (uint32_t)held_out;
    input.words = ARENA_NEW(memory, int32_t, words);
    input.lengths = ARENA_NEW(memory, uint32_t, SIDES * (held_out + count));
    if (!input.words || !input.lengths)
        return error_memory(err);
    for (size_t i = 0; i < held_out; i++)
        append_pair(&input, c, c->held_out, i);
    for (size_t i = 0; i < count; i++)
        append_pair(&input, c, c->training, rows[i]);

    drover_seq2seq_config net = {
        input.source_words, input.target_words, input.num_layers, input.hidden_size, 0, 0};
    uint64_t memory_bytes = drover_seq2seq_memory_bytes(&net, batch_size * (longest / SIDES + 1));
    return sweep_nets_add_case(
        p, &(sweep_net_case){CONFIG_WORKLOAD_SEQ2SEQ, batch_size, &input.base, held_out, count, memory_bytes},
        err);
}

drover_status sweep_prepare_seq2seq(preparer *p, config_workload workload, drover_error *err) {
    (void)workload;
    const config_sweep *section = p->config->sweep;
    arena memory = {0};
    corpus c = {0};
    drover_status status =
        section->seq2seq.source ? read_corpus(p, &memory, &c, err) : seed_corpus(p, &memory, &c, err);
    for (size_t i = 0; status == DROVER_OK && i < section->batch_size.count; i++)
        status = add_case(p, &memory, &c, section->batch_size.items[i], err);
    arena_free(&memory);
    return status;
}
