#include "cli/output/sweep.h"

#include <stdlib.h>
#include <string.h>

#include "common/file.h"
#include "common/text.h"
#include "coordinator/aggregate/sweep/change.h"
#include "coordinator/aggregate/sweep/rows.h"
#include "proto/command.h"

#define CELL_BYTES 120
#define MOST_COMMANDS 200

void sweep_cell_text(output_table *table, const char *text) {
    bool cut = strnlen(text, CELL_BYTES + 1) > CELL_BYTES;
    int length = (int)(cut ? text_utf8_prefix(text, CELL_BYTES - 3) : strlen(text));
    output_table_cell(table, "%.*s%s", length, text, cut ? "..." : length ? "" : "-");
}

void sweep_cell_json(output_table *table, const json_t *object) {
    buffer text = {0};
    if (json_object_size(object) > 0)
        json_write(&text, object, 0);
    sweep_cell_text(table, buffer_text(&text));
    buffer_free(&text);
}

void sweep_cell_duration(output_table *table, const json_t *seconds) {
    char text[TEXT_NUMBER_BYTES];
    double value = json_number_value(seconds);
    /* Tenths of a second would hide a change of 5%. */
    if (value >= 1 && value < 10)
        output_table_cell(table, "%.2f s", value);
    else
        output_table_cell(table, "%s", json_is_number(seconds) ? text_from_duration(value, text) : "-");
}

void sweep_cell_interval(output_table *table, const json_t *ratios) {
    if (json_is_array(ratios)) {
        output_table_cell(table, "%.2f to %.2f", json_number_value(json_array_get(ratios, 0)),
                          json_number_value(json_array_get(ratios, 1)));
    } else {
        output_table_cell(table, "-");
    }
}

static void add_text(output_table *table, const json_t *row, const char *key) {
    output_table_cell(table, "%s", json_get_text(row, key, "-"));
}

static void add_number(output_table *table, const json_t *row, const char *key, const char *format) {
    output_table_number(table, json_object_get(row, key), 1, format);
}

static void add_setting(output_table *table, const json_t *row) {
    add_text(table, row, "workload");
    output_table_cell(table, "%s", path_name(json_get_text(row, "model", "-")));
    add_text(table, row, "worker");
    add_text(table, row, "backend");
    add_text(table, row, "precision");
    add_number(table, row, "threads", "%.0f");
    add_number(table, row, "batch_size", "%.0f");
    add_number(table, row, "sequence_length", "%.0f");
    sweep_cell_duration(table, json_object_get(row, "median_s"));
    add_number(table, row, "speedup_vs_fp32", "%.2fx");
    add_number(table, row, "peak_rss_mb", "%.0f");
    add_number(table, row, "kl_to_fp32", "%.2g");
    output_table_number(table, json_object_get(row, "gradient_error"), 100, "%.3g%%");
    bool measures_it = strcmp(json_get_text(row, "workload", ""), "perplexity") == 0;
    output_table_number(table, measures_it ? json_object_get(row, "perplexity") : NULL, 1, "%.3f");
    output_table_number(table, json_object_get(row, "accuracy"), 100, "%.1f%%");
}

static bool needs_attention(const json_t *row) {
    return json_is_true(json_object_get(row, "regression")) || json_get_text(row, "error", NULL);
}

/* A regression whose time has not moved says what has. */
static const char *verdict_of(const json_t *row) {
    const char *verdict = json_get_text(row, "verdict", "-");
    const json_t *memory = json_object_get(json_object_get(row, "statistics"), "peak_rss_mb");
    if (!needs_attention(row) || strcmp(verdict, SWEEP_SLOWER) == 0)
        return verdict;
    return strcmp(json_get_text(memory, "verdict", ""), SWEEP_WORSE) == 0 ? "more memory"
                                                                          : "a metric is worse";
}

static json_t *six_digits(void *unused, const char *name, json_t *number) {
    (void)unused, (void)name;
    char text[TEXT_NUMBER_BYTES];
    snprintf(text, sizeof text, "%.6g", json_real_value(number));
    return json_is_real(number) ? json_real(strtod(text, NULL)) : NULL;
}

static void add_metrics(output_table *table, const json_t *row) {
    json_t *metrics = json_deep_copy(json_object_get(row, "metrics"));
    command_each_number(metrics, six_digits, NULL);
    sweep_cell_json(table, metrics);
    json_decref(metrics);
}

static void add_command(output_table *table, const json_t *row) {
    bool repeated = json_array_size(json_object_get(row, "times_s")) > 1;
    add_text(table, row, "workload");
    sweep_cell_json(table, json_object_get(row, "parameters"));
    add_text(table, row, "worker");
    sweep_cell_duration(table, json_object_get(row, "median_s"));
    sweep_cell_duration(table, repeated ? json_object_get(row, "min_s") : NULL);
    sweep_cell_duration(table, repeated ? json_object_get(row, "max_s") : NULL);
    sweep_cell_duration(table, json_object_get(row, "cpu_s"));
    add_number(table, row, "peak_rss_mb", "%.0f");
    add_number(table, row, "ratio_to_baseline", "%.2f");
    sweep_cell_interval(table, json_object_get(row, "ratio_ci95"));
    const char *status = json_get_text(row, "status", SWEEP_SUCCEEDED);
    if (json_get_integer(row, "exit_status", 0) != 0)
        output_table_cell(table, "%s: exit %d", status, (int)json_get_integer(row, "exit_status", 0));
    else if (strcmp(status, SWEEP_SUCCEEDED) != 0)
        output_table_cell(table, "%s", status);
    else
        output_table_cell(table, "%s%s", needs_attention(row) ? "REGRESSION: " : "", verdict_of(row));
    output_table_cell(table, "%s", needs_attention(row) ? json_get_text(row, "output", "-") : "-");
    add_metrics(table, row);
}

drover_status results_print_sweep(const json_t *summary, drover_error *err) {
    const json_t *rows = json_object_get(summary, "sweep");
    output_table settings, commands;
    output_table_begin(&settings,
                       "workload|model|worker|backend|precision|>threads|>batch|>length|>median|>speed-up|"
                       ">peak MB|>KL|>gradient error|>perplexity|>accuracy");
    output_table_begin(&commands,
                       "workload|parameters|worker|>median|>min|>max|>CPU|>peak MB|>to baseline|95% interval|"
                       "verdict|output|metrics");
    size_t setting_count = 0, command_count = 0, shown = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if (strcmp(json_get_text(row, "workload", ""), "command") != 0) {
            add_setting(&settings, row);
            setting_count++;
        } else if (command_count++ < MOST_COMMANDS || (needs_attention(row) && shown < 2 * MOST_COMMANDS)) {
            add_command(&commands, row);
            shown++;
        }
    }
    output_printf("%s", setting_count ? "\n" : "");
    drover_status status = output_table_end(&settings, err);
    output_printf("%s", command_count ? "\n" : "");
    TRY(output_table_end(&commands, err));
    char count[TEXT_NUMBER_BYTES];
    if (shown < command_count)
        output_printf("and %s more in sweep.csv and report.html\n",
                      text_from_count(command_count - shown, count));
    return status;
}
