/* Two runs' predictions, row by row. */
#include <string.h>

#include "cli/commands/compare/compare.h"
#include "cli/output/output.h"
#include "common/mnli.h"
#include "coordinator/aggregate/evaluation/classes.h"
#include "coordinator/aggregate/figures.h"

/* A label's place in MNLI, where a file of two classes has a fourth; otherwise CLASSES_UNLABELLED. */
static int32_t class_index(const char *name) {
    for (int32_t i = 0; name && i <= MNLI_LABELS; i++)
        if (strcmp(name, i < MNLI_LABELS ? mnli_label_names[i] : "not_entailment") == 0)
            return i;
    return CLASSES_UNLABELLED;
}

static bool add_row(void *user, const json_t *line, size_t index) {
    (void)index;
    const json_t *label = json_object_get(line, "label");
    class_row row = {.label = class_index(json_string_value(label)),
                     .prediction = class_index(figures_text(line, "prediction"))};
    buffer_append(user, &row, sizeof row);
    return row.prediction >= 0 && (row.label >= 0 || json_is_null(label));
}

/* Appends a class_row for each line. */
static drover_status read_rows(const compare_run *run, const json_t *entry, buffer *rows, drover_error *err) {
    TRY(compare_read_rows(run, entry, "predictions", add_row, rows, err));
    return buffer_status(rows, err);
}

static bool same_labels(const buffer *a, const buffer *b) {
    bool same = a->size == b->size;
    for (size_t i = 0; same && i < BUFFER_COUNT(a, class_row); i++)
        same = BUFFER_ITEMS(a, class_row)[i].label == BUFFER_ITEMS(b, class_row)[i].label;
    return same;
}

static json_t *describe(const json_t *a, const json_t *b, const buffer *a_rows, const buffer *b_rows) {
    json_t *entry = json_pack("{ss s{ss ss} s{ss ss}}", "split", figures_text(b, "split"), "a", "target",
                              figures_text(a, "target"), "precision", figures_text(a, "precision"), "b",
                              "target", figures_text(b, "target"), "precision", figures_text(b, "precision"));
    figures_merge(&entry, classes_difference(BUFFER_ITEMS(a_rows, class_row), BUFFER_ITEMS(b_rows, class_row),
                                             BUFFER_COUNT(a_rows, class_row)));
    bool worse = json_is_true(json_object_get(entry, "significant")) && figures_get(entry, "difference") < 0;
    figures_set(&entry, "regression", json_boolean(worse));
    return entry;
}

static drover_status compare_pair(const compare_run *a, const json_t *a_entry, const compare_run *b,
                                  const json_t *b_entry, json_t *out, drover_error *err) {
    buffer a_rows = {0};
    buffer b_rows = {0};
    drover_status status = read_rows(a, a_entry, &a_rows, err);
    if (status == DROVER_OK)
        status = read_rows(b, b_entry, &b_rows, err);
    if (status == DROVER_OK &&
        (!figures_same(a_entry, b_entry, "data_sha256") || !same_labels(&a_rows, &b_rows))) {
        status = error_input(err,
                             "the runs are on different data: split '%s' does not have the same rows in %s "
                             "(%zu rows) and %s (%zu rows)",
                             figures_text(b_entry, "split"), a->folder, BUFFER_COUNT(&a_rows, class_row),
                             b->folder, BUFFER_COUNT(&b_rows, class_row));
    }
    if (status == DROVER_OK && json_array_append_new(out, describe(a_entry, b_entry, &a_rows, &b_rows)) != 0)
        status = error_memory(err);
    buffer_free(&a_rows);
    buffer_free(&b_rows);
    return status;
}

/* Whether an entry is its split's result: that of the last target, in the first precision. */
static bool is_headline(const json_t *entries, const json_t *entry) {
    return figures_same(entry, json_array_get(entries, json_array_size(entries) - 1), "target") &&
           figures_same(entry, json_array_get(entries, 0), "precision");
}

/* Splits are joined by name or, if one was renamed, by their rows. */
static bool same_split(const json_t *a_entries, const json_t *a, const json_t *b) {
    for (size_t i = 0; i < json_array_size(a_entries); i++)
        if (figures_same(json_array_get(a_entries, i), b, "split"))
            return figures_same(a, b, "split");
    return figures_same(a, b, "data_sha256");
}

drover_status compare_validation(const compare_run *a, const compare_run *b, json_t *out, drover_error *err) {
    const json_t *a_entries = json_object_get(a->summary, "validation");
    const json_t *b_entries = json_object_get(b->summary, "validation");
    for (size_t j = 0; j < json_array_size(b_entries); j++) {
        for (size_t i = 0; i < json_array_size(a_entries); i++) {
            const json_t *first = json_array_get(a_entries, i);
            const json_t *second = json_array_get(b_entries, j);
            bool namesakes =
                figures_same(first, second, "target") && figures_same(first, second, "precision");
            if ((namesakes || (is_headline(a_entries, first) && is_headline(b_entries, second))) &&
                same_split(a_entries, first, second))
                TRY(compare_pair(a, first, b, second, out, err));
        }
    }
    if (json_array_size(a_entries) > 0 && json_array_size(b_entries) > 0 && json_array_size(out) == 0) {
        return error_input(err, "the runs are on different data: %s and %s share no split", a->folder,
                           b->folder);
    }
    return DROVER_OK;
}

drover_status compare_print_validation(const json_t *entries, drover_error *err) {
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        const json_t *a = json_object_get(entry, "a");
        const json_t *b = json_object_get(entry, "b");
        output_printf("\n%s: %s in %s (A) and %s in %s (B)\n", figures_text(entry, "split"),
                      figures_text(a, "target"), figures_text(a, "precision"), figures_text(b, "target"),
                      figures_text(b, "precision"));
        if (figures_get(entry, "scored") > 0) {
            output_printf("  Accuracy on %.0f rows: %.2f%% in A, %.2f%% in B\n", figures_get(entry, "scored"),
                          100 * figures_get(entry, "accuracy_a"), 100 * figures_get(entry, "accuracy_b"));
        }
        buffer sentence = {0};
        classes_write_difference(entry, "A", "B", &sentence);
        output_printf("  %s\n", buffer_text(&sentence));
        drover_status status = buffer_status(&sentence, err);
        buffer_free(&sentence);
        TRY(status);
        compare_print_flipped(entry);
    }
    return DROVER_OK;
}
