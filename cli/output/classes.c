/* A classifier by its weakest labels and commonest confusions, which read as well at 77 labels as at three.
 */
#include <string.h>

#include "cli/output/evaluation.h"
#include "cli/output/output.h"
#include "coordinator/aggregate/figures.h"

enum { SHOWN_LABELS = 5, SHOWN_CONFUSIONS = 5 };

/* Of the labels that occur, lowest F1 first. Returns how many occur. */
static size_t find_weakest(json_t *by_class, const char *weakest[SHOWN_LABELS + 1]) {
    size_t count = 0;
    const char *name;
    json_t *own;
    json_object_foreach(by_class, name, own) {
        if (json_get_integer(own, "support", 0) == 0)
            continue;
        size_t place = count < SHOWN_LABELS ? count : SHOWN_LABELS;
        for (; place > 0 &&
               figures_get(json_object_get(by_class, weakest[place - 1]), "f1") > figures_get(own, "f1");
             place--)
            weakest[place] = weakest[place - 1];
        weakest[place] = name;
        count++;
    }
    return count;
}

static drover_status print_confusions(const json_t *confusions, drover_error *err) {
    if (json_array_size(confusions) == 0)
        return DROVER_OK;
    output_table table;
    output_table_begin(&table, "label|most often taken for|>rows");
    for (size_t i = 0; i < json_array_size(confusions) && i < SHOWN_CONFUSIONS; i++) {
        const json_t *one = json_array_get(confusions, i);
        output_table_cell(&table, "%s", figures_text(one, "label"));
        output_table_cell(&table, "%s", figures_text(one, "prediction"));
        output_table_number(&table, json_object_get(one, "rows"), 1, "%.0f");
    }
    output_printf("\n");
    return output_table_end(&table, err);
}

static drover_status print_classifier(const json_t *classes, const char *target, const char *task,
                                      drover_error *err) {
    json_t *by_class = json_object_get(classes, "by_class");
    const char *weakest[SHOWN_LABELS + 1];
    size_t count = find_weakest(by_class, weakest);
    if (count == 0)
        return DROVER_OK;
    output_printf("\n%s on %s, ", target, task);
    if (count > SHOWN_LABELS)
        output_printf("the weakest %d of %zu labels:\n", SHOWN_LABELS, count);
    else
        output_printf("by label:\n");
    output_table table;
    output_table_begin(&table, "label|>rows|>precision|>recall|>F1");
    for (size_t i = 0; i < count && i < SHOWN_LABELS; i++) {
        const json_t *own = json_object_get(by_class, weakest[i]);
        output_table_cell(&table, "%s", weakest[i]);
        output_table_number(&table, json_object_get(own, "support"), 1, "%.0f");
        for (const char *const *key = (const char *[]){"precision", "recall", "f1", NULL}; *key; key++)
            output_table_number(&table, json_object_get(own, *key), 1, "%.3f");
    }
    TRY(output_table_end(&table, err));
    return count > 2 ? print_confusions(json_object_get(classes, "confusions"), err) : DROVER_OK;
}

drover_status results_print_classes(const json_t *summary, drover_error *err) {
    size_t i;
    json_t *entry;
    json_array_foreach(json_object_get(summary, "forgetting"), i, entry) {
        TRY(print_classifier(json_object_get(entry, "classes"), figures_text(entry, "after"),
                             "its eval_dataset", err));
    }
    json_t *tasks = figures_group(json_object_get(summary, "evaluation"), "task"), *own;
    drover_status status = tasks ? DROVER_OK : error_memory(err);
    const char *task;
    json_object_foreach(tasks, task, own) {
        const json_t *shown = figures_headline(own);
        if (status == DROVER_OK)
            status =
                print_classifier(json_object_get(shown, "classes"), figures_text(shown, "target"), task, err);
    }
    json_decref(tasks);
    return status;
}
