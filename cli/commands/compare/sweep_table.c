/* The entries of compare_sweeps and compare_baselines, for the terminal. */
#include <string.h>

#include "cli/commands/compare/compare.h"
#include "cli/output/sweep.h"
#include "common/file.h"
#include "coordinator/aggregate/sweep/change.h"

static void add_row(output_table *table, const json_t *entry) {
    output_table_cell(table, "%s", figures_text(entry, "workload"));
    output_table_cell(table, "%s", path_name(json_get_text(entry, "model", "-")));
    sweep_cell_json(table, json_object_get(entry, "parameters"));
    output_table_cell(table, "%s", figures_text(entry, "worker_b"));
    output_table_cell(table, "%s", json_get_text(entry, "backend", "-"));
    output_table_cell(table, "%s", json_get_text(entry, "precision", "-"));
    output_table_number(table, json_object_get(entry, "threads"), 1, "%.0f");
    output_table_number(table, json_object_get(entry, "batch_size"), 1, "%.0f");
    output_table_number(table, json_object_get(entry, "sequence_length"), 1, "%.0f");
    sweep_cell_duration(table, json_object_get(entry, "median_s_a"));
    sweep_cell_duration(table, json_object_get(entry, "median_s_b"));
    output_table_number(table, json_object_get(entry, "time_ratio"), 1, "%.2f");
    sweep_cell_interval(table, json_object_get(entry, "ci95"));
    bool worse_metric = false;
    const char *name;
    json_t *metric;
    json_object_foreach(json_object_get(entry, "metrics"), name, metric) {
        worse_metric |= strcmp(figures_text(metric, "verdict"), SWEEP_WORSE) == 0;
    }
    output_table_cell(
        table, "%s%s%s%s%s", json_is_true(json_object_get(entry, "regression")) ? "REGRESSION: " : "",
        figures_text(entry, "verdict"),
        json_is_true(json_object_get(entry, "more_memory")) ? ", more memory" : "",
        json_is_true(json_object_get(entry, "left_bounds")) ? ", outside the quality bounds" : "",
        worse_metric ? ", a metric is worse" : "");
}

/* Only those of which the config says which way is better. */
static void add_metric_rows(output_table *table, const json_t *entry) {
    const char *name;
    json_t *metric;
    json_object_foreach(json_object_get(entry, "metrics"), name, metric) {
        if (!*figures_text(metric, "verdict"))
            continue;
        output_table_cell(table, "%s", name);
        sweep_cell_json(table, json_object_get(entry, "parameters"));
        output_table_cell(table, "%s", figures_text(entry, "worker_b"));
        output_table_cell(table, "%.6g", figures_get(metric, "median_a"));
        output_table_cell(table, "%.6g", figures_get(metric, "median_b"));
        output_table_number(table, json_object_get(metric, "ratio"), 1, "%.2f");
        sweep_cell_interval(table, json_object_get(metric, "ci95"));
        output_table_cell(table, "%s", figures_text(metric, "verdict"));
    }
}

drover_status compare_print_sweeps(const json_t *entries, drover_error *err) {
    if (json_array_size(entries) == 0)
        return DROVER_OK;
    output_table table;
    output_table_begin(
        &table, "workload|model|parameters|worker|backend|precision|>threads|>batch|>length|>A|>B|>B / A|"
                "95% interval|verdict");
    for (size_t i = 0; i < json_array_size(entries); i++)
        add_row(&table, json_array_get(entries, i));
    output_printf("\n");
    TRY(output_table_end(&table, err));

    output_table_begin(&table, "metric|parameters|worker|>A|>B|>B / A|95% interval|verdict");
    for (size_t i = 0; i < json_array_size(entries); i++)
        add_metric_rows(&table, json_array_get(entries, i));
    if (BUFFER_COUNT(&table.cells, char *) > table.columns)
        output_printf("\n");
    return output_table_end(&table, err);
}
