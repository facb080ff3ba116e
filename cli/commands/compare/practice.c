/* The share of its replies that each stage with `sampling` kept, in two runs. There is no test: the runs may
 * differ in their prompts, and a prompt's replies are not independent. */
#include <math.h>

#include "cli/commands/compare/compare.h"
#include "cli/output/output.h"
#include "coordinator/aggregate/figures.h"

static json_t *side_of(const json_t *sampling) {
    return json_pack("{sO sO sO sO}", "keep", json_object_get(sampling, "keep"), "replies",
                     json_object_get(sampling, "replies"), "kept", json_object_get(sampling, "kept"),
                     "share_kept", json_object_get(sampling, "share_kept"));
}

drover_status compare_practice(const compare_run *a, const compare_run *b, json_t *out, drover_error *err) {
    size_t i, j;
    json_t *first, *second;
    json_array_foreach(json_object_get(b->summary, "stages"), j, second) {
        json_array_foreach(json_object_get(a->summary, "stages"), i, first) {
            const json_t *before = json_object_get(first, "sampling"),
                         *after = json_object_get(second, "sampling");
            double change = figures_get(after, "share_kept") - figures_get(before, "share_kept");
            if (!figures_same(first, second, "name") || isnan(change))
                continue;
            json_t *entry = json_pack("{ss so? so? sf}", "stage", figures_text(second, "name"), "a",
                                      side_of(before), "b", side_of(after), "difference", change);
            if (json_array_append_new(out, entry) != 0)
                return error_memory(err);
        }
    }
    return DROVER_OK;
}

static void add_side(output_table *table, const json_t *side) {
    output_table_cell(table, "%s", figures_text(side, "keep"));
    output_table_cell(table, "%.1f%% of %.0f", 100 * figures_get(side, "share_kept"),
                      figures_get(side, "replies"));
}

drover_status compare_print_practice(const json_t *entries, drover_error *err) {
    if (json_array_size(entries) == 0)
        return DROVER_OK;
    output_printf("\nThe replies kept in practice, from A to B:\n");
    output_table table;
    output_table_begin(&table, "stage|A keeps|>kept|B keeps|>kept|>points");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        output_table_cell(&table, "%s", figures_text(entry, "stage"));
        add_side(&table, json_object_get(entry, "a"));
        add_side(&table, json_object_get(entry, "b"));
        output_table_number(&table, json_object_get(entry, "difference"), 100, "%+.1f");
    }
    return output_table_end(&table, err);
}
