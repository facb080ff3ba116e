#include "cli/output/results.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "cli/output/evaluation.h"
#include "cli/output/output.h"
#include "cli/output/preference.h"
#include "cli/output/search.h"
#include "cli/output/stages.h"
#include "cli/output/sweep.h"
#include "client/outputs.h"
#include "common/file.h"
#include "common/log.h"
#include "common/text.h"
#include "proto/findings.h"

typedef void row_fn(output_table *table, const json_t *row);

static void add_text(output_table *table, const json_t *row, const char *key) {
    output_table_cell(table, "%s", json_get_text(row, key, "-"));
}

static void add_number(output_table *table, const json_t *row, const char *key, const char *format) {
    output_table_number(table, json_object_get(row, key), 1, format);
}

static void add_percent(output_table *table, const json_t *row, const char *key) {
    output_table_number(table, json_object_get(row, key), 100, "%.1f%%");
}

static void add_stage_row(output_table *table, const json_t *row) {
    char count[TEXT_NUMBER_BYTES];
    add_text(table, row, "name");
    add_number(table, row, "steps", "%.0f");
    output_table_cell(table, "%s",
                      text_from_count((uint64_t)json_get_integer(row, "trainable_parameters", 0), count));
    add_number(table, row, "train_loss", "%.4f");
    add_number(table, row, "eval_loss", "%.4f");
    add_text(table, row, json_get_text(row, "model", NULL) ? "model" : "adapter");
    output_table_cell(table, "%s", json_is_true(json_object_get(row, "cached")) ? "yes" : "-");
}

static void add_validation_row(output_table *table, const json_t *row) {
    const json_t *interval = json_object_get(row, "ci95");
    add_text(table, row, "target");
    add_text(table, row, "split");
    add_text(table, row, "precision");
    add_number(table, row, "scored", "%.0f");
    add_percent(table, row, "accuracy");
    if (json_array_size(interval) == 2)
        output_table_cell(table, "%.1f to %.1f", 100 * json_number_value(json_array_get(interval, 0)),
                          100 * json_number_value(json_array_get(interval, 1)));
    else
        output_table_cell(table, "-");
}

/* A figure that only a grid has gets a column when it is the one that ranks. */
static drover_status print_variants(const json_t *summary, drover_error *err) {
    const json_t *rows = json_object_get(summary, "variants");
    if (json_array_size(rows) == 0)
        return DROVER_OK;
    const char *by = json_get_text(summary, "ranked_by", ""), *slash = strrchr(by, '/');
    const char *metric = slash                                 ? slash + 1
                         : strcmp(by, "trained_accuracy") == 0 ? "acc"
                         : strcmp(by, "common_eval_loss") == 0 ? "loss"
                                                               : NULL;
    output_table table;
    output_table_begin(
        &table, ">rank|variant|>ranked by|>accuracy|>exact match|>eval accuracy|>eval loss|>train loss");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        char text[FINDINGS_VALUE_BYTES];
        if (json_is_integer(json_object_get(row, "stopped_at_step")))
            continue;
        add_number(&table, row, "rank", "%.0f");
        add_text(&table, row, "variant");
        output_table_cell(&table, "%s",
                          metric ? findings_value(metric, json_get_double(row, by, NAN), text) : "-");
        add_percent(&table, row, "validation_accuracy");
        add_percent(&table, row, "exact_match");
        add_percent(&table, row, "eval_accuracy");
        add_number(&table, row, "eval_loss", "%.4f");
        add_number(&table, row, "train_loss", "%.4f");
    }
    output_printf("\n");
    return output_table_end(&table, err);
}

static drover_status print_table(const json_t *rows, const char *headings, row_fn *add_row,
                                 drover_error *err) {
    if (json_array_size(rows) == 0)
        return DROVER_OK;
    output_table table;
    output_table_begin(&table, headings);
    for (size_t i = 0; i < json_array_size(rows); i++)
        add_row(&table, json_array_get(rows, i));
    output_printf("\n");
    return output_table_end(&table, err);
}

static drover_status print_summary(const json_t *summary, drover_error *err) {
    TRY(results_print_sweep(summary, err));
    TRY(print_table(json_object_get(summary, "stages"),
                    "stage|>steps|>parameters|>train loss|>eval loss|adapter|cached", add_stage_row, err));
    TRY(results_print_preferences(summary, err));
    TRY(results_print_practice(summary, err));
    TRY(results_print_forgetting(summary, err));
    results_print_samples(summary);
    TRY(print_table(json_object_get(summary, "validation"),
                    "target|split|precision|>rows|>accuracy|95% interval", add_validation_row, err));
    TRY(results_print_evaluation(summary, err));
    TRY(results_print_classes(summary, err));
    TRY(results_print_search(summary, err));
    TRY(print_variants(summary, err));
    const json_t *findings = json_object_get(summary, "findings");
    output_printf("%s", json_array_size(findings) ? "\n" : "");
    for (size_t i = 0; i < json_array_size(findings); i++)
        if (json_is_string(json_array_get(findings, i)))
            output_line("%s", json_string_value(json_array_get(findings, i)));
    return DROVER_OK;
}

drover_status results_print(const char *folder, bool as_json, drover_error *err) {
    json_t *summary;
    TRY(outputs_read_summary(folder, &summary, err));
    const json_t *warnings = json_object_get(summary, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        if (json_is_string(json_array_get(warnings, i)))
            log_warning_once(json_string_value(json_array_get(warnings, i)));
    if (as_json)
        return output_json(summary, err);
    drover_status status = print_summary(summary, err);
    fflush(stdout);
    json_decref(summary);
    return status;
}
