/* Shards to prediction files, figures and comparisons. A piece is one split as one target scored it in one
 * precision; it is reported only when all its shards are in. */
#include <stdlib.h>

#include "common/text.h"
#include "coordinator/aggregate/aggregator.h"
#include "coordinator/aggregate/evaluation/merge.h"
#include "coordinator/aggregate/figures.h"
#include "proto/conventions.h"
#include "proto/names.h"

#define FLIPS_FILE "validation_flips.jsonl"

typedef struct {
    const uint32_t *place;
    const Drover__ValidationTarget *target;
    const Drover__ValidationSplit *split;
    const char *precision;
    const char *title;
    validation_row *rows; /* NULL until it is whole. */
} piece;

static drover_status read_shards(aggregator *a, const aggregate_use *uses, size_t count, piece *p,
                                 drover_error *err) {
    validation_shard *shards = ARENA_NEW(a->memory, validation_shard, count);
    validation_row *rows = ARENA_NEW(a->memory, validation_row, p->split->n_labels);
    if (!shards || !rows)
        return error_memory(err);
    for (size_t i = 0; i < count; i++) {
        const Drover__Result *result = uses[i].job->result;
        const Drover__Blob *blob = codec_find_file(result->files, result->n_files, "scores");
        if (!blob)
            return error_input(err, "shard %zu is foreign: it holds no scores", i + 1);
        shards[i].job = uses[i].job->job->validation;
        shards[i].scores =
            blob_store_read_message(a->store, blob, &drover__validation_scores__descriptor, a->memory, err);
        if (!shards[i].scores)
            return error_wrap(err, "shard %zu", i + 1);
    }
    TRY(validation_merge(p->split, shards, count, rows, err));
    p->rows = rows;
    return DROVER_OK;
}

static void write_predictions(const piece *p, buffer *out) {
    for (size_t i = 0; i < p->split->n_labels; i++) {
        const validation_row *row = &p->rows[i];
        buffer_printf(out, "{\"index\": %zu, \"label\": ", i);
        if (row->label == VALIDATION_UNLABELLED)
            buffer_append_text(out, "null");
        else
            buffer_printf(out, "\"%s\"", validation_class_name(row->label));
        buffer_printf(out, ", \"prediction\": \"%s\", \"logits\": {", validation_class_name(row->prediction));
        for (int32_t j = 0; j < MNLI_LABELS; j++) {
            char number[TEXT_NUMBER_BYTES];
            buffer_printf(out, "%s\"%s\": %s", j ? ", " : "", validation_class_name(j),
                          text_from_float(row->logits[j], number));
        }
        buffer_append_text(out, "}}\n");
    }
}

static void write_glue_submission(const piece *p, buffer *out) {
    buffer_append_text(out, "index\tprediction\n");
    for (size_t i = 0; i < p->split->n_labels; i++)
        buffer_printf(out, "%zu\t%s\n", i, validation_class_name(p->rows[i].prediction));
}

/* Writes one of the piece's files, and names it under `key`. */
static drover_status add_file(aggregator *a, const piece *p, void (*write)(const piece *, buffer *),
                              const char *extension, json_t *entry, const char *key, drover_error *err) {
    const char *name = arena_printf(a->memory, "validation/%s/%s.%s.%s", p->target->name, p->split->name,
                                    p->precision, extension);
    if (!name || json_object_set_new(entry, key, json_from_text(name)) != 0)
        return error_memory(err);
    buffer contents = {0};
    write(p, &contents);
    drover_status status = aggregator_add_file(a, name, &contents, err);
    buffer_free(&contents);
    return status;
}

static drover_status quote_errors(const aggregator *a, const piece *p, const json_t *errors,
                                  drover_error *err) {
    arena memory = {0};
    const Drover__ValidationTexts *texts = blob_store_read_message(
        a->store, p->split->texts, &drover__validation_texts__descriptor, &memory, err);
    if (!texts) {
        arena_free(&memory);
        return error_status(err);
    }
    drover_status status = DROVER_OK;
    for (size_t i = 0; status == DROVER_OK && i < json_array_size(errors); i++) {
        json_t *item = json_array_get(errors, i);
        size_t row = (size_t)json_get_integer(item, "index", 0);
        if (row >= texts->n_premises || row >= texts->n_hypotheses)
            status = error_input(err, "the split has no text for row %zu", row);
        else if (json_object_set_new(item, "premise", json_from_text(texts->premises[row])) != 0 ||
                 json_object_set_new(item, "hypothesis", json_from_text(texts->hypotheses[row])) != 0)
            status = error_memory(err);
    }
    arena_free(&memory);
    return status;
}

static void warn_of_label_order(aggregator *a, const piece *p, double accuracy) {
    const Drover__ValidationScorer *scorer = p->target->scorer;
    int32_t renamed[MNLI_LABELS];
    double better = 0;
    if (scorer->n_head_rows != MNLI_LABELS ||
        !validation_better_order(p->rows, p->split->n_labels, renamed, &better))
        return;
    const char *order[MNLI_LABELS] = {"?", "?", "?"};
    for (size_t i = 0; i < MNLI_LABELS; i++)
        order[scorer->head_rows[i] % MNLI_LABELS] = validation_class_name(renamed[i]);
    aggregator_warn(
        a, "%s scores %.1f%%, but would score %.1f%% if its head's label order were [%s, %s, %s]; check %s",
        p->title, 100 * accuracy, 100 * better, order[0], order[1], order[2],
        p->target->takes_label_order ? "label_order" : "its label names and those of the data");
}

static json_t *describe(const piece *p) {
    json_t *entry =
        json_pack("{so ss ss ss so sI}", "target", json_from_text(p->target->name), "split", p->split->name,
                  "precision", p->precision, "scoring", p->target->scorer->n_head_rows ? "head" : "prompt",
                  "data_sha256", json_from_text(p->split->digest), "truncated",
                  (json_int_t)p->target->inputs[p->place[VALIDATION_SPLIT]]->truncated);
    figures_merge(&entry, validation_metrics(p->rows, p->split->n_labels, p->split->genre_names,
                                             p->split->n_genre_names));
    figures_set(&entry, "glue_submission", json_null());
    return entry;
}

static drover_status report_piece(aggregator *a, const piece *p, drover_error *err) {
    json_t *entry = describe(p);
    if (json_array_append_new(json_object_get(a->summary, "validation"), entry) != 0)
        return error_memory(err);
    bool headline = p->place[VALIDATION_TARGET] + 1 == a->variant->validation->n_targets &&
                    !p->place[VALIDATION_SPLIT] && !p->place[VALIDATION_PRECISION];
    if (headline &&
        json_object_set(a->summary, "validation_accuracy", json_object_get(entry, "accuracy")) != 0)
        return error_memory(err);
    uint32_t truncated = p->target->inputs[p->place[VALIDATION_SPLIT]]->truncated;
    if (truncated && p->place[VALIDATION_PRECISION] == 0) {
        aggregator_warn(a, "%u of the %zu rows of %s were shortened to fit, for %s", truncated,
                        p->split->n_labels, p->split->name, p->target->name);
    }
    TRY(add_file(a, p, write_predictions, "jsonl", entry, "predictions", err));
    if (json_get_integer(entry, "scored", 0) == 0)
        return add_file(a, p, write_glue_submission, "tsv", entry, "glue_submission", err);
    warn_of_label_order(a, p, json_get_double(entry, "accuracy", 0));
    return quote_errors(a, p, json_object_get(entry, "confident_errors"), err);
}

static drover_status gather_piece(aggregator *a, const aggregate_use *uses, size_t count, piece *p,
                                  drover_error *err) {
    const Drover__ValidationSpec *spec = a->variant->validation;
    p->place = uses->place;
    p->target = spec->targets[p->place[VALIDATION_TARGET]];
    p->split = spec->splits[p->place[VALIDATION_SPLIT]];
    p->precision = names_precision(spec->precisions[p->place[VALIDATION_PRECISION]]);
    p->title = arena_printf(a->memory, "%s on %s in %s", p->target->name, p->split->name, p->precision);
    TRY(arena_status(a->memory, err));

    size_t finished = 0;
    for (size_t i = 0; i < count; i++)
        finished += uses[i].job->result != NULL;
    if (finished < count) {
        aggregator_warn(a, "%s has no figures: %zu of its %zu shards were scored", p->title, finished, count);
        return DROVER_OK;
    }
    if (read_shards(a, uses, count, p, err) != DROVER_OK)
        return error_wrap(err, "%s", p->title);
    return report_piece(a, p, err);
}

/* Two targets in one precision, or a target's first precision and another. */
static bool comparable(const piece *a, const piece *b) {
    if (!a->rows || !b->rows || a->split != b->split)
        return false;
    return a->target == b->target ? a->place[VALIDATION_PRECISION] == 0
                                  : a->place[VALIDATION_PRECISION] == b->place[VALIDATION_PRECISION];
}

/* The rows that flipped go to a file of their own, to keep the summary short. */
static json_t *compare(const piece *a, const piece *b, buffer *flips) {
    json_t *entry = json_pack("{ss s{so ss} s{so ss}}", "split", a->split->name, "a", "target",
                              json_from_text(a->target->name), "precision", a->precision, "b", "target",
                              json_from_text(b->target->name), "precision", b->precision);
    json_t *line = json_copy(entry);
    figures_merge(&entry, validation_difference(a->rows, b->rows, a->split->n_labels));
    figures_merge(&line, json_incref(json_object_get(entry, "flipped")));
    json_write(flips, line, 0);
    buffer_append_byte(flips, '\n');
    json_decref(line);
    figures_set(&entry, "flipped", json_string(FLIPS_FILE));
    return entry;
}

/* With many targets, only a target's neighbour and the first are worth a sentence. */
static void state_finding(aggregator *a, const piece *first, const piece *second, const json_t *entry) {
    if (!entry || (first->place[VALIDATION_TARGET] > 0 &&
                   first->place[VALIDATION_TARGET] + 1 < second->place[VALIDATION_TARGET]))
        return;
    bool precisions = first->target == second->target;
    buffer text = {0};
    buffer_printf(&text, "On %s %s %s, ", first->split->name, precisions ? "with" : "in",
                  precisions ? first->target->name : first->precision);
    validation_write_difference(entry, precisions ? first->precision : first->target->name,
                                precisions ? second->precision : second->target->name, &text);
    aggregator_find(a, "%s", buffer_text(&text));
    a->memory->failed |= text.failed;
    buffer_free(&text);
}

static drover_status compare_pieces(aggregator *a, const piece *pieces, size_t count, drover_error *err) {
    json_t *comparisons = json_array();
    buffer flips = {0};
    for (size_t second = 0; second < count; second++) {
        for (size_t first = 0; first < second; first++) {
            if (comparable(&pieces[first], &pieces[second])) {
                json_t *entry = compare(&pieces[first], &pieces[second], &flips);
                state_finding(a, &pieces[first], &pieces[second], entry);
                figures_append(&comparisons, entry);
            }
        }
    }
    drover_status status = DROVER_OK;
    if (json_object_set_new(a->summary, "comparisons", comparisons) != 0)
        status = error_memory(err);
    else if (json_array_size(comparisons) > 0)
        status = aggregator_add_file(a, FLIPS_FILE, &flips, err);
    buffer_free(&flips);
    return status;
}

static bool same_piece(const aggregate_use *a, const aggregate_use *b) {
    return a->place[VALIDATION_TARGET] == b->place[VALIDATION_TARGET] &&
           a->place[VALIDATION_SPLIT] == b->place[VALIDATION_SPLIT] &&
           a->place[VALIDATION_PRECISION] == b->place[VALIDATION_PRECISION];
}

drover_status aggregate_validation(aggregator *a, drover_error *err) {
    size_t use_count = 0;
    const aggregate_use *uses = aggregator_uses(a, DROVER__JOB__KIND_VALIDATION, &use_count);
    piece *pieces = ARENA_NEW(a->memory, piece, use_count);
    if (!pieces)
        return error_memory(err);
    /* A piece that is refused fails the run, but the others are still reported. */
    drover_error refusal = {.status = DROVER_OK};
    size_t count = 0;
    for (size_t start = 0, end = 0; start < use_count; start = end) {
        while (end < use_count && same_piece(&uses[start], &uses[end]))
            end++;
        drover_status status = gather_piece(a, uses + start, end - start, &pieces[count++], err);
        if (status == DROVER_ERROR_INPUT)
            refusal = *err;
        else if (status != DROVER_OK)
            return status;
    }
    TRY(compare_pieces(a, pieces, count, err));
    *err = refusal;
    return refusal.status;
}
