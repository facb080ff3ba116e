/* A row for each model, and a column for each figure of each stage's eval_dataset. */
#include <string.h>

#include "cli/output/evaluation.h"
#include "cli/output/output.h"
#include "coordinator/aggregate/figures.h"
#include "proto/findings.h"

enum { MOST_DATASETS_ACROSS = 4 };

static const struct {
    const char *metric, *heading;
} FIGURES[] = {{"loss", "loss"},         {"acc", "accuracy"},        {"exact_match", "exact match"},
               {"macro_f1", "macro F1"}, {"pearson", "Pearson"},     {"spearman", "Spearman"},
               {"rmse", "RMSE"},         {"reward_margin", "margin"}};

/* Release 0.1 gave a cell three figures, and no "metrics". */
static double value_of(const json_t *cell, const char *metric) {
    const json_t *metrics = json_object_get(cell, "metrics");
    return metrics ? figures_get(metrics, metric)
                   : figures_get(cell, strcmp(metric, "acc") ? metric : "accuracy");
}

/* The cells come a row at a time, and every row has the same `width` datasets. The table leaves out the
 * figures that a dataset does not have. */
static drover_status print_columns(const json_t *cells, size_t width, size_t first, drover_error *err) {
    size_t end = width - first > MOST_DATASETS_ACROSS ? first + MOST_DATASETS_ACROSS : width;
    output_table table = {.columns = 1 + (end - first) * ARRAY_COUNT(FIGURES), .right_aligned = ~(uint64_t)1};
    output_table_cell(&table, "after");
    for (size_t i = first; i < end; i++)
        for (size_t j = 0; j < ARRAY_COUNT(FIGURES); j++)
            output_table_cell(&table, "%s %s", figures_text(json_array_get(cells, i), "dataset"),
                              FIGURES[j].heading);
    for (size_t row = 0; row + width <= json_array_size(cells); row += width) {
        output_table_cell(&table, "%s", figures_text(json_array_get(cells, row), "after"));
        for (size_t i = first; i < end; i++) {
            for (size_t j = 0; j < ARRAY_COUNT(FIGURES); j++) {
                char text[FINDINGS_VALUE_BYTES];
                double value = value_of(json_array_get(cells, row + i), FIGURES[j].metric);
                output_table_cell(&table, "%s", findings_value(FIGURES[j].metric, value, text));
            }
        }
    }
    return output_table_end(&table, err);
}

drover_status results_print_forgetting(const json_t *summary, drover_error *err) {
    const json_t *cells = json_object_get(summary, "forgetting");
    size_t width = 0, i;
    bool scored = false;
    json_t *cell;
    json_array_foreach(cells, i, cell) {
        width += strcmp(figures_text(cell, "after"), figures_text(json_array_get(cells, 0), "after")) == 0;
        scored |= json_is_number(json_object_get(cell, "loss"));
    }
    for (size_t first = 0; scored && first < width; first += MOST_DATASETS_ACROSS) {
        output_printf("\n%s", first ? "" : "Each stage's eval_dataset, scored after every stage:\n");
        TRY(print_columns(cells, width, first, err));
    }
    return DROVER_OK;
}
