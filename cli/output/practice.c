#include "cli/output/evaluation.h"
#include "cli/output/output.h"

drover_status results_print_practice(const json_t *summary, drover_error *err) {
    output_table table;
    output_table_begin(&table, "stage|replies from|>prompts|>replies|>correct|>cut|>kept|>share kept");
    size_t i, count = 0;
    json_t *stage;
    json_array_foreach(json_object_get(summary, "stages"), i, stage) {
        const json_t *sampling = json_object_get(stage, "sampling");
        if (!sampling)
            continue;
        output_printf("%s", count++ ? "" : "\n");
        output_table_cell(&table, "%s", json_get_text(stage, "name", "-"));
        output_table_cell(&table, "%s", json_get_text(sampling, "from", "-"));
        for (const char *const *key = (const char *[]){"prompts", "replies", "correct", "cut", "kept", NULL};
             *key; key++)
            output_table_number(&table, json_object_get(sampling, *key), 1, "%.0f");
        output_table_number(&table, json_object_get(sampling, "share_kept"), 100, "%.1f%%");
    }
    return output_table_end(&table, err);
}
