/* The keys and files that `mnli_validation` was released with. A split is a task. */
#include "common/mnli.h"
#include "coordinator/aggregate/evaluation/samples.h"
#include "coordinator/aggregate/evaluation/sections.h"
#include "coordinator/aggregate/figures.h"

#define FLIPS_FILE "validation_flips.jsonl"

static bool is_split(const piece *p) {
    return piece_is_from(p, DROVER__TASK_SECTION__TASK_SECTION_MNLI_VALIDATION) &&
           p->task->output == DROVER__TASK_OUTPUT__TASK_OUTPUT_CLASSIFY;
}

static bool is_by_head(const piece *p) {
    return p->scoring->requests->n_answer_tokens == 0;
}

static void write_predictions(const piece *p, buffer *out) {
    for (size_t row = 0; row < p->row_count; row++) {
        figures_write_line(out, json_pack("{so so so so}", "index", figures_count(row), "label",
                                          samples_label_text(p, row), "prediction",
                                          samples_prediction_text(p, row), "logits", samples_logits(p, row)));
    }
}

static void write_glue_submission(const piece *p, buffer *out) {
    buffer_append_text(out, "index\tprediction\n");
    for (size_t i = 0; i < p->row_count; i++)
        buffer_printf(out, "%zu\t%s\n", i, p->class_names[p->classes[i].prediction]);
}

/* Writes one of the piece's files, and names it under `key`. */
static drover_status add_file(aggregator *a, const piece *p, void (*write)(const piece *, buffer *),
                              const char *extension, json_t *entry, const char *key, drover_error *err) {
    const char *name = arena_printf(a->memory, "validation/%s/%s.%s.%s", p->target->name, p->task->name,
                                    p->precision, extension);
    if (!name || json_object_set_new(entry, key, json_from_text(name)) != 0)
        return error_memory(err);
    buffer contents = {0};
    write(p, &contents);
    drover_status status = aggregator_add_file(a, name, &contents, err);
    buffer_free(&contents);
    return status;
}

static void warn_of_label_order(aggregator *a, const piece *p, double accuracy) {
    int32_t renamed[MNLI_LABELS];
    double better = 0;
    if (!is_by_head(p) || p->class_count != MNLI_LABELS || p->answers.logit_count != MNLI_LABELS ||
        !classes_better_order(p->classes, p->row_count, renamed, &better))
        return;
    const char *order[MNLI_LABELS];
    for (size_t i = 0; i < MNLI_LABELS; i++)
        order[p->logit_sources[i]] = p->class_names[renamed[i]];
    aggregator_warn(
        a, "%s scores %.1f%%, but would score %.1f%% if its head's label order were [%s, %s, %s]; check %s",
        p->title, 100 * accuracy, 100 * better, order[0], order[1], order[2],
        p->scoring->labels_assumed ? "label_order" : "its label names and those of the data");
}

static json_t *describe(const piece *p) {
    json_t *entry =
        json_pack("{so so ss ss so so so sb}", "target", json_from_text(p->target->name), "split",
                  json_from_text(p->task->name), "precision", p->precision, "scoring",
                  is_by_head(p) ? "head" : "prompt", "data_sha256", json_from_text(p->task->digest),
                  "truncated", figures_count(p->scoring->truncated), "seen_in_training",
                  figures_count(p->scoring->seen_in_training), "trained", p->target->stage > 0);
    figures_merge(&entry, samples_classes(p, "premise", "hypothesis"));
    json_t *metrics = samples_metrics(p);
    figures_set(&entry, "metrics", json_incref(json_object_get(metrics, "metrics")));
    figures_set(&entry, "metrics_ci95", json_incref(json_object_get(metrics, "ci95")));
    json_decref(metrics);
    figures_set(&entry, "glue_submission", json_null());
    return entry;
}

static drover_status report_piece(aggregator *a, const piece *p, bool headline, drover_error *err) {
    json_t *entry = describe(p);
    if (json_array_append_new(json_object_get(a->summary, "validation"), entry) != 0)
        return error_memory(err);
    if (headline &&
        json_object_set(a->summary, "validation_accuracy", json_object_get(entry, "accuracy")) != 0)
        return error_memory(err);
    TRY(add_file(a, p, write_predictions, "jsonl", entry, "predictions", err));
    if (json_get_integer(entry, "scored", 0) == 0)
        return add_file(a, p, write_glue_submission, "tsv", entry, "glue_submission", err);
    warn_of_label_order(a, p, json_get_double(entry, "accuracy", 0));
    return DROVER_OK;
}

/* The rows that flipped go to a file of their own, to keep the summary short. */
static json_t *compare(const piece *a, const piece *b, buffer *flips) {
    json_t *entry = json_pack("{ss s{so ss} s{so ss}}", "split", a->task->name, "a", "target",
                              json_from_text(a->target->name), "precision", a->precision, "b", "target",
                              json_from_text(b->target->name), "precision", b->precision);
    json_t *line = json_copy(entry);
    figures_merge(&entry, classes_difference(a->classes, b->classes, a->row_count));
    figures_merge(&line, json_incref(json_object_get(entry, "flipped")));
    figures_write_line(flips, line);
    figures_set(&entry, "flipped", json_string(FLIPS_FILE));
    return entry;
}

/* With many targets, only a target's neighbour and the first are worth a sentence. */
static void state_finding(aggregator *a, const piece *first, const piece *second,
                          const Drover__TaskTarget *baseline, const json_t *entry) {
    if (!entry || (first->target != baseline && first->scoring->target + 1 < second->scoring->target))
        return;
    bool precisions = first->target == second->target;
    buffer text = {0};
    buffer_printf(&text, "On %s %s %s, ", first->task->name, precisions ? "with" : "in",
                  precisions ? first->target->name : first->precision);
    classes_write_difference(entry, precisions ? first->precision : first->target->name,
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
            if (is_split(&pieces[first]) && section_compares(&pieces[first], &pieces[second])) {
                json_t *entry = compare(&pieces[first], &pieces[second], &flips);
                state_finding(a, &pieces[first], &pieces[second], pieces->target, entry);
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

drover_status section_write_mnli(aggregator *a, const piece_list *all, drover_error *err) {
    const piece *first = all->pieces, *end = first + all->count;
    while (first < end && !is_split(first))
        first++;
    while (end > first && !is_split(end - 1))
        end--;
    if (first == end)
        return DROVER_OK;
    /* The run's accuracy is that of the last target, on the first split, in the first precision. */
    for (const piece *p = first; p < end; p++) {
        bool headline = p->target == end[-1].target && p->task == first->task && p->precision_index == 0;
        TRY(p->judged && is_split(p) ? report_piece(a, p, headline, err) : DROVER_OK);
    }
    return compare_pieces(a, first, (size_t)(end - first), err);
}
