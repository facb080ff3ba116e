#include "cli/output/stages.h"

#include <string.h>

#include "cli/output/output.h"
#include "common/text.h"

enum { MOST_DATASETS = 16, SAMPLE_BYTES = 200 };

static const char *field(const json_t *items, size_t index, const char *key) {
    return json_get_text(json_array_get(items, index), key, "");
}

static void add_score(output_table *table, const json_t *cell) {
    const json_t *loss = json_object_get(cell, "loss"), *share = json_object_get(cell, "exact_match");
    if (!json_is_number(share))
        share = json_object_get(cell, "accuracy");
    if (json_is_number(loss) && json_is_number(share))
        output_table_cell(table, "%.4f %5.1f%%", json_number_value(loss), 100 * json_number_value(share));
    else
        output_table_number(table, loss, 1, "%.4f");
}

/* The cells come a row at a time, and every row has the same datasets. */
static drover_status print_columns(const json_t *cells, size_t width, size_t first, drover_error *err) {
    size_t end = width - first > MOST_DATASETS ? first + MOST_DATASETS : width;
    buffer headings = {0};
    buffer_append_text(&headings, "after");
    for (size_t i = first; i < end; i++)
        buffer_printf(&headings, "|>%s",
                      text_is_name(field(cells, i, "dataset")) ? field(cells, i, "dataset") : "?");
    output_table table;
    output_table_begin(&table, headings.failed ? "after" : headings.data);
    for (size_t row = 0; !headings.failed && row + width <= json_array_size(cells); row += width) {
        output_table_cell(&table, "%s", field(cells, row, "after"));
        for (size_t i = first; i < end; i++)
            add_score(&table, json_array_get(cells, row + i));
    }
    drover_status status = output_table_end(&table, err);
    if (status == DROVER_OK)
        status = buffer_status(&headings, err);
    buffer_free(&headings);
    return status;
}

drover_status results_print_forgetting(const json_t *summary, drover_error *err) {
    const json_t *cells = json_object_get(summary, "forgetting");
    size_t width = 0;
    bool scored = false;
    for (size_t i = 0; i < json_array_size(cells); i++) {
        width += strcmp(field(cells, i, "after"), field(cells, 0, "after")) == 0;
        scored |= json_is_number(json_object_get(json_array_get(cells, i), "loss"));
    }
    if (!scored)
        return DROVER_OK;
    output_printf("\nLoss on each stage's eval_dataset, with any exact match or accuracy:\n");
    for (size_t first = 0; first < width; first += MOST_DATASETS)
        TRY(print_columns(cells, width, first, err));
    return DROVER_OK;
}

static void print_text(const json_t *sample, const char *key) {
    const char *text = json_get_text(sample, key, "");
    size_t length = strlen(text);
    size_t shown = text_utf8_prefix(text, length < SAMPLE_BYTES ? length : SAMPLE_BYTES);
    buffer line = {0};
    text_append_terminal(&line, text, shown, false);
    output_printf("  %-7s %s%s\n", key, buffer_text(&line), shown < length ? "..." : "");
    buffer_free(&line);
}

void results_print_samples(const json_t *summary) {
    const json_t *samples = json_object_get(summary, "samples");
    for (size_t i = 0; i < json_array_size(samples); i++) {
        const json_t *sample = json_array_get(samples, i);
        const char *stage = field(samples, i, "stage");
        if ((i > 0 && strcmp(stage, field(samples, i - 1, "stage")) == 0) ||
            !json_is_string(json_object_get(sample, "after")))
            continue;
        output_printf("\nA reply before and after %s:\n", stage);
        print_text(sample, "prompt");
        print_text(sample, "before");
        print_text(sample, "after");
    }
}
