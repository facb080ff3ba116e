#include "cli/output/preference.h"

#include "cli/output/output.h"

static void add_row(output_table *table, const json_t *stage, const char *key, const char *pairs) {
    const json_t *metrics = json_object_get(stage, key);
    if (!json_is_number(json_object_get(metrics, "reward_margin")))
        return;
    output_table_cell(table, "%s", json_get_text(stage, "name", "-"));
    output_table_cell(table, "%s", pairs);
    for (const char *const *name =
             (const char *[]){"reward_chosen", "reward_rejected", "reward_margin", NULL};
         *name; name++)
        output_table_number(table, json_object_get(metrics, *name), 1, "%.4f");
    output_table_number(table, json_object_get(metrics, "acc"), 100, "%.1f%%");
}

drover_status results_print_preferences(const json_t *summary, drover_error *err) {
    const json_t *stages = json_object_get(summary, "stages");
    bool any = false;
    for (size_t i = 0; i < json_array_size(stages); i++)
        any |= json_is_number(
            json_object_get(json_object_get(json_array_get(stages, i), "train_metrics"), "acc"));
    if (!any)
        return DROVER_OK;
    output_table table;
    output_table_begin(&table, "stage|pairs|>chosen reward|>rejected reward|>margin|>accuracy");
    for (size_t i = 0; i < json_array_size(stages); i++) {
        add_row(&table, json_array_get(stages, i), "train_metrics", "last tenth of training");
        add_row(&table, json_array_get(stages, i), "eval_metrics", "held out");
    }
    output_printf("\n");
    return output_table_end(&table, err);
}
