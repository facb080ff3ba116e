#include "cli/output/search.h"

#include <string.h>

#include "cli/output/output.h"
#include "cli/output/sweep.h"

enum { MOST_TRIALS_SHOWN = 32 };

static void append_value(buffer *out, const json_t *value) {
    if (json_is_string(value))
        buffer_append_text(out, json_string_value(value));
    else
        json_write(out, value, 0);
}

/* Each key goes by its last part; the next table has it whole. */
static void add_values(output_table *table, json_t *grid) {
    buffer text = {0};
    const char *key;
    json_t *value;
    json_object_foreach(grid, key, value) {
        const char *dot = strrchr(key, '.');
        buffer_printf(&text, "%s%s=", text.size ? " " : "", dot ? dot + 1 : key);
        append_value(&text, value);
    }
    sweep_cell_text(table, buffer_text(&text));
    buffer_free(&text);
}

static drover_status print_trials(const json_t *variants, drover_error *err) {
    output_table table;
    output_table_begin(&table, ">rank|variant|values|>stopped at step|>loss at its last rung");
    for (size_t i = 0; i < json_array_size(variants) && i < MOST_TRIALS_SHOWN; i++) {
        const json_t *row = json_array_get(variants, i), *rungs = json_object_get(row, "rungs");
        output_table_number(&table, json_object_get(row, "rank"), 1, "%.0f");
        output_table_cell(&table, "%s", json_get_text(row, "variant", "-"));
        add_values(&table, json_object_get(row, "grid"));
        output_table_number(&table, json_object_get(row, "stopped_at_step"), 1, "%.0f");
        output_table_number(&table,
                            json_object_get(json_array_get(rungs, json_array_size(rungs) - 1), "eval_loss"),
                            1, "%.4f");
    }
    output_printf("\n");
    TRY(output_table_end(&table, err));
    if (json_array_size(variants) > MOST_TRIALS_SHOWN)
        output_printf("and %zu more, in summary.json\n", json_array_size(variants) - MOST_TRIALS_SHOWN);
    return DROVER_OK;
}

static drover_status print_importance(const json_t *keys, drover_error *err) {
    output_table table;
    output_table_begin(&table, "key|>explains|>p|best");
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *row = json_array_get(keys, i), *from = json_object_get(row, "best_from"),
                     *to = json_object_get(row, "best_to");
        buffer best = {0};
        append_value(&best, from);
        if (!json_equal(from, to)) {
            buffer_append_text(&best, " to ");
            append_value(&best, to);
        }
        output_table_cell(&table, "%s", json_get_text(row, "key", "-"));
        output_table_number(&table, json_object_get(row, "share"), 100, "%.0f%%");
        output_table_number(&table, json_object_get(row, "p"), 1, "%.2g");
        sweep_cell_text(&table, json_is_null(from) ? "" : buffer_text(&best));
        buffer_free(&best);
    }
    output_printf("\n");
    return output_table_end(&table, err);
}

drover_status results_print_search(const json_t *summary, drover_error *err) {
    const json_t *search = json_object_get(summary, "search"), *keys = json_object_get(search, "importance");
    if (search)
        TRY(print_trials(json_object_get(summary, "variants"), err));
    return json_array_size(keys) ? print_importance(keys, err) : DROVER_OK;
}
