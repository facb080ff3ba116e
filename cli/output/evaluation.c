#include "cli/output/evaluation.h"

#include <math.h>
#include <string.h>

#include "cli/output/output.h"
#include "common/text.h"
#include "coordinator/aggregate/evaluation/measure.h"
#include "coordinator/aggregate/figures.h"
#include "proto/findings.h"

enum { MOST_TARGETS_ACROSS = 4, MOST_FLIP_LISTS = 4, FLIPS_EACH_WAY = 2, QUOTED_BYTES = 100 };

static bool same_column(const json_t *a, const json_t *b) {
    return figures_same(a, b, "target") && figures_same(a, b, "precision");
}

static double end_of(const json_t *interval, size_t end) {
    return json_as_double(json_array_get(interval, end), NAN);
}

/* ---- Targets by tasks ---- */

static void add_score(output_table *table, const json_t *entry, const char *metric) {
    char value[FINDINGS_VALUE_BYTES], low[FINDINGS_VALUE_BYTES], high[FINDINGS_VALUE_BYTES];
    const json_t *interval = json_object_get(json_object_get(entry, "ci95"), metric);
    findings_value(metric, figures_get(json_object_get(entry, "metrics"), metric), value);
    if (json_is_array(interval)) {
        output_table_cell(table, "%s (%s to %s)", value, findings_value(metric, end_of(interval, 0), low),
                          findings_value(metric, end_of(interval, 1), high));
    } else {
        output_table_cell(table, "%s", value);
    }
}

/* Among one task's entries, that of `column`'s target and precision, or NULL. */
static const json_t *find_entry(const json_t *own, const json_t *column) {
    for (size_t i = 0; i < json_array_size(own); i++)
        if (same_column(json_array_get(own, i), column))
            return json_array_get(own, i);
    return NULL;
}

static drover_status print_scores(json_t *tasks, const json_t *const *columns, size_t count,
                                  drover_error *err) {
    output_table table = {.columns = 3 + count, .right_aligned = ~(uint64_t)5};
    output_table_cell(&table, "task");
    output_table_cell(&table, "rows");
    output_table_cell(&table, "metric");
    for (size_t i = 0; i < count; i++)
        output_table_cell(&table, "%s, %s", figures_text(columns[i], "target"),
                          figures_text(columns[i], "precision"));
    const char *task, *metric;
    json_t *own, *unused;
    json_object_foreach(tasks, task, own) {
        const json_t *entry = json_array_get(own, 0);
        json_object_foreach(json_object_get(entry, "metrics"), metric, unused) {
            output_table_cell(&table, "%s", task);
            output_table_number(&table, json_object_get(entry, "scored"), 1, "%.0f");
            output_table_cell(&table, "%s", metric);
            for (size_t i = 0; i < count; i++)
                add_score(&table, find_entry(own, columns[i]), metric);
        }
    }
    return output_table_end(&table, err);
}

static drover_status print_all_scores(const json_t *entries, drover_error *err) {
    buffer found = {0};
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        bool known = json_object_size(json_object_get(entry, "metrics")) == 0;
        for (size_t j = 0; j < BUFFER_COUNT(&found, json_t *); j++)
            known |= same_column(BUFFER_ITEMS(&found, json_t *)[j], entry);
        if (!known)
            buffer_append(&found, (const void *)&entry, sizeof(json_t *));
    }
    json_t *tasks = figures_group(entries, "task");
    drover_status status = tasks ? buffer_status(&found, err) : error_memory(err);
    size_t count = BUFFER_COUNT(&found, json_t *);
    for (size_t first = 0; status == DROVER_OK && first < count; first += MOST_TARGETS_ACROSS) {
        output_printf("\n%s", first ? "" : "Scores, with their 95% intervals:\n");
        status = print_scores(tasks, BUFFER_ITEMS(&found, const json_t *) + first,
                              count - first < MOST_TARGETS_ACROSS ? count - first : MOST_TARGETS_ACROSS, err);
    }
    json_decref(tasks);
    buffer_free(&found);
    return status;
}

/* ---- Differences ---- */

static void add_side(output_table *table, const json_t *comparison, const char *side, const char *key) {
    char value[FINDINGS_VALUE_BYTES];
    const json_t *who = json_object_get(comparison, side);
    const char *precision = figures_text(who, "precision");
    output_table_cell(table, "%s%s%s", figures_text(who, "target"), precision[0] ? ", " : "", precision);
    output_table_cell(
        table, "%s", findings_value(figures_text(comparison, "metric"), figures_get(comparison, key), value));
}

static void add_difference(output_table *table, const json_t *one) {
    const metric_info *metric = metric_find(figures_text(one, "metric"));
    bool share = metric && measure_is_share(metric);
    double scale = share ? 100 : 1;
    const json_t *interval = json_object_get(one, "ci95");
    output_table_cell(table, "%s", figures_text(one, "task"));
    output_table_cell(table, "%s", figures_text(one, "metric"));
    add_side(table, one, "a", "value_a");
    add_side(table, one, "b", "value_b");
    if (json_is_array(interval)) {
        output_table_cell(table, share ? "%+.1f (%+.1f to %+.1f)" : "%+.3g (%+.3g to %+.3g)",
                          scale * figures_get(one, "difference"), scale * end_of(interval, 0),
                          scale * end_of(interval, 1));
    } else {
        output_table_number(table, json_object_get(one, "difference"), scale, "%+.3g");
    }
    output_table_number(table, json_object_get(one, "gained"), 1, "%.0f");
    output_table_number(table, json_object_get(one, "lost"), 1, "%.0f");
    output_table_number(table, json_object_get(one, "p"), 1, "%.2g");
    output_table_cell(table, json_is_true(json_object_get(one, "regression"))    ? "worse"
                             : json_is_true(json_object_get(one, "significant")) ? "better"
                                                                                 : "noise");
}

drover_status results_print_differences(const json_t *comparisons, drover_error *err) {
    output_table table;
    output_table_begin(&table, "task|metric|from|>|to|>|>change (95% interval)|>gained|>lost|>p|verdict");
    for (size_t i = 0; i < json_array_size(comparisons); i++)
        add_difference(&table, json_array_get(comparisons, i));
    return output_table_end(&table, err);
}

/* ---- The rows that flipped ---- */

/* A long question is told by its end, and a long answer by its start. */
static void print_quoted(const char *before, const json_t *value, bool by_end) {
    buffer text = {0}, shown = {0};
    if (json_is_string(value))
        buffer_append_text(&text, json_string_value(value));
    else
        json_write(&text, value ? value : json_null(), 0);
    const char *start = buffer_text(&text);
    bool cut = text.size > QUOTED_BYTES;
    if (cut && by_end)
        start += text_utf8_prefix(start, text.size - QUOTED_BYTES);
    text_append_terminal(&shown, start,
                         cut && !by_end ? text_utf8_prefix(start, QUOTED_BYTES) : strlen(start), false);
    output_printf("%s%s%s%s", before, cut && by_end ? "..." : "", buffer_text(&shown),
                  cut && !by_end ? "..." : "");
    buffer_free(&text);
    buffer_free(&shown);
}

static void print_flips(const json_t *one) {
    const json_t *a = json_object_get(one, "a"), *b = json_object_get(one, "b");
    output_printf("\nRows of %s that flipped from %s, %s to %s, %s (all are in %s):\n",
                  figures_text(one, "task"), figures_text(a, "target"), figures_text(a, "precision"),
                  figures_text(b, "target"), figures_text(b, "precision"), figures_text(one, "flipped"));
    size_t i, shown[2] = {0};
    json_t *row;
    json_array_foreach(json_object_get(one, "examples"), i, row) {
        bool gained = json_is_true(json_object_get(row, "gained"));
        if (shown[gained]++ >= FLIPS_EACH_WAY)
            continue;
        output_printf("  %-6s %5lld", gained ? "gained" : "lost", json_get_integer(row, "index", 0));
        print_quoted("  ", json_object_get(row, "text"), true);
        if (figures_text(row, "text_pair")[0])
            print_quoted(" | ", json_object_get(row, "text_pair"), true);
        if (!json_is_null(json_object_get(row, "a")) || !json_is_null(json_object_get(row, "b"))) {
            print_quoted("\n                ", json_object_get(row, "a"), false);
            print_quoted(" -> ", json_object_get(row, "b"), false);
        }
        output_printf("\n");
    }
}

drover_status results_print_evaluation(const json_t *summary, drover_error *err) {
    TRY(print_all_scores(json_object_get(summary, "evaluation"), err));
    json_t *main = json_array(), *one;
    size_t i, lists = 0;
    json_array_foreach(json_object_get(summary, "evaluation_comparisons"), i, one) {
        if (json_is_true(json_object_get(one, "main")))
            figures_append(&main, json_incref(one));
    }
    drover_status status = main ? DROVER_OK : error_memory(err);
    if (json_array_size(main) > 0) {
        output_printf("\nDifferences on the same rows:\n");
        status = results_print_differences(main, err);
    }
    json_array_foreach(main, i, one) {
        if (json_array_size(json_object_get(one, "examples")) > 0 && lists++ < MOST_FLIP_LISTS)
            print_flips(one);
    }
    json_decref(main);
    return status;
}
