#include "proto/findings.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "proto/metrics.h"

const char *findings_value(const char *metric, double value, char text[FINDINGS_VALUE_BYTES]) {
    const metric_info *info = metric_find(metric);
    const char *format = fabs(value) >= 1e6 ? "%.3g" : fabs(value) >= 10 ? "%.2f" : "%.4f";
    if (!isfinite(value))
        snprintf(text, FINDINGS_VALUE_BYTES, "-");
    else if (info && info->kind <= METRIC_EXACT_MATCH)
        snprintf(text, FINDINGS_VALUE_BYTES, "%.1f%%", 100 * value);
    else
        snprintf(text, FINDINGS_VALUE_BYTES, format, value);
    return text;
}

/* What an eval_dataset is best judged by, first. */
typedef struct {
    const char *key, *metric, *words;
} cell_figure;

static const cell_figure FIGURES[] = {{"exact_match", "exact_match", "exact match"},
                                      {"accuracy", "acc", "accuracy"},
                                      {"pearson", "pearson", "Pearson's r"},
                                      {"loss", "loss", "loss"}};

static const char *text_of(const json_t *object, const char *key) {
    return json_get_text(object, key, "");
}

static double value_of(const json_t *cell, const cell_figure *f) {
    return json_get_double(cell, f->key, json_get_double(json_object_get(cell, "metrics"), f->metric, NAN));
}

static const json_t *find_cell(const json_t *summary, const char *after, const char *dataset) {
    size_t i;
    json_t *cell;
    json_array_foreach(json_object_get(summary, "forgetting"), i, cell) {
        if (strcmp(text_of(cell, "after"), after) == 0 && strcmp(text_of(cell, "dataset"), dataset) == 0)
            return cell;
    }
    return NULL;
}

static bool has_finished(const json_t *stage) {
    return json_is_number(json_object_get(stage, "train_loss"));
}

static void write_count(buffer *out, const json_t *object, const char *key, const char *noun) {
    char text[TEXT_NUMBER_BYTES];
    json_int_t count = json_get_integer(object, key, 0);
    buffer_printf(out, "%s %s%s", text_from_count((uint64_t)count, text), noun, count == 1 ? "" : "s");
}

/* `from` is NaN where there was nothing to score before. */
static void write_change(buffer *out, const char *metric, double from, double to) {
    char before[FINDINGS_VALUE_BYTES], after[FINDINGS_VALUE_BYTES];
    if (strcmp(findings_value(metric, from, before), findings_value(metric, to, after)) == 0)
        buffer_printf(out, "stayed at %s", after);
    else if (isnan(from))
        buffer_printf(out, "reached %s", after);
    else
        buffer_printf(out, "%s from %s to %s", to > from ? "rose" : "fell", before, after);
}

static void write_training_loss(buffer *out, const json_t *stage) {
    char text[FINDINGS_VALUE_BYTES];
    double first = json_get_double(stage, "first_tenth_loss", NAN);
    if (isnan(first)) {
        buffer_printf(out, "the mean training loss was %s.",
                      findings_value("loss", json_get_double(stage, "train_loss", NAN), text));
        return;
    }
    buffer_append_text(out, "training loss ");
    write_change(out, "loss", first, json_get_double(stage, "last_tenth_loss", NAN));
    buffer_append_text(out, " between the first tenth and the last.");
}

static void write_stage(buffer *out, const json_t *summary, const json_t *stage, const char *earlier) {
    const char *name = text_of(stage, "name");
    const json_t *before = find_cell(summary, earlier, name), *after = find_cell(summary, name, name);
    buffer_printf(out, "In stage %s (", name);
    write_count(out, stage, "steps", "update");
    buffer_append_text(out,
                       json_is_true(json_object_get(stage, "stopped_early")) ? ", stopped early), " : "), ");
    size_t said = 0;
    for (const cell_figure *f = FIGURES; f < FIGURES + ARRAY_COUNT(FIGURES); f++) {
        if (!isnan(value_of(after, f))) {
            buffer_printf(out, "%s%s ", said++ ? " and " : "", f->words);
            write_change(out, f->metric, value_of(before, f), value_of(after, f));
        }
    }
    if (!said) {
        write_training_loss(out, stage);
        return;
    }
    /* Rows are held out only if that was checked. */
    json_int_t seen = json_get_integer(after, "seen_in_training", -1);
    buffer_append_text(out, " on ");
    write_count(out, after, "rows", seen == 0 ? "held-out row" : "row");
    if (seen > 0)
        buffer_printf(out, ", of which training had %lld", seen);
    buffer_append_byte(out, '.');
}

/* By over 2 points, or by over 5% and 0.01 of loss. */
static bool has_worsened(const cell_figure *f, double from, double to) {
    return strcmp(f->metric, "loss") == 0 ? to - from > fmax(0.05 * from, 0.01) : from - to > 0.02;
}

static void write_forgetting(buffer *out, const json_t *summary, const char *name, const char *last) {
    const json_t *then = find_cell(summary, name, name), *now = find_cell(summary, last, name);
    const cell_figure *shown = NULL;
    bool worse = false;
    for (const cell_figure *f = FIGURES; !worse && f < FIGURES + ARRAY_COUNT(FIGURES); f++) {
        worse = has_worsened(f, value_of(then, f), value_of(now, f));
        if (worse || (!shown && !isnan(value_of(then, f) + value_of(now, f))))
            shown = f;
    }
    if (!shown)
        return;
    buffer_printf(out, "Later training %s what %s had learnt: by the end of %s, its %s ",
                  worse ? "cost some of" : "kept", name, last, shown->words);
    write_change(out, shown->metric, value_of(then, shown), value_of(now, shown));
    buffer_append_byte(out, '.');
}

/* Nothing, unless the entry of this index is the first of its split. */
static void write_split(buffer *out, const json_t *entries, size_t index) {
    const json_t *first = json_array_get(entries, index), *best = NULL;
    size_t rivals = 0, i;
    bool precisions = false;
    json_t *entry;
    json_array_foreach(entries, i, entry) {
        if (strcmp(text_of(entry, "split"), text_of(first, "split")) != 0)
            continue;
        if (i < index)
            return;
        rivals++;
        precisions |= strcmp(text_of(entry, "precision"), text_of(first, "precision")) != 0;
        best = json_get_double(entry, "accuracy", -1) > json_get_double(best, "accuracy", -1) ? entry : best;
    }
    if (!best)
        return;
    const json_t *interval = json_object_get(best, "ci95");
    buffer_printf(out, "On %s (", text_of(best, "split"));
    write_count(out, best, "scored", "labelled row");
    buffer_printf(out,
                  "), %s%s%s scores %s%.1f%% (95%% interval %.1f%% to %.1f%%). Always giving the commonest "
                  "label scores %.1f%%.",
                  text_of(best, "target"), precisions ? " in " : "",
                  precisions ? text_of(best, "precision") : "", rivals > 1 ? "highest, with " : "",
                  100 * json_get_double(best, "accuracy", 0),
                  100 * json_number_value(json_array_get(interval, 0)),
                  100 * json_number_value(json_array_get(interval, 1)),
                  100 * json_get_double(best, "majority_baseline", 0));
}

static void write_commands(buffer *out, const json_t *rows) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(rows); i++)
        count += strcmp(text_of(json_array_get(rows, i), "workload"), "command") == 0 &&
                 !*text_of(json_array_get(rows, i), "error");
    if (count > 0)
        buffer_printf(out, "The sweep has figures for %zu command%s.", count, count == 1 ? "" : "s");
}

/* Moves the sentence, if there is one, to the list. */
static void end_sentence(buffer *sentence, json_t *list) {
    if (sentence->size == 0)
        return;
    sentence->failed |= json_array_append_new(list, json_from_text(buffer_text(sentence))) != 0;
    buffer_resize(sentence, 0);
}

drover_status findings_add(json_t *summary, drover_error *err) {
    const json_t *stages = json_object_get(summary, "stages");
    json_t *list = json_array(), *others = json_object_get(summary, "findings");
    buffer sentence = {0};
    const char *last = "base";
    size_t finished = 0;
    for (; has_finished(json_array_get(stages, finished)); finished++) {
        write_stage(&sentence, summary, json_array_get(stages, finished), last);
        end_sentence(&sentence, list);
        last = text_of(json_array_get(stages, finished), "name");
    }
    for (size_t i = 0; i + 1 < finished; i++) {
        write_forgetting(&sentence, summary, text_of(json_array_get(stages, i), "name"), last);
        end_sentence(&sentence, list);
    }
    for (size_t i = 0; i < json_array_size(json_object_get(summary, "validation")); i++) {
        write_split(&sentence, json_object_get(summary, "validation"), i);
        end_sentence(&sentence, list);
    }
    write_commands(&sentence, json_object_get(summary, "sweep"));
    end_sentence(&sentence, list);
    bool sound = !sentence.failed && (!json_is_array(others) || json_array_extend(list, others) == 0);
    buffer_free(&sentence);
    return json_object_set_new(summary, "findings", list) == 0 && sound ? DROVER_OK : error_memory(err);
}
