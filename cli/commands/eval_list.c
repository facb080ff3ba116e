#include "cli/commands/eval_list.h"

#include "cli/output/output.h"
#include "client/tasks/keys.h"
#include "client/tasks/tasks.h"

/* NULL if memory runs out. */
static json_t *describe(task_catalog *catalog, config_strings folders, const task_definition *d) {
    const char *file = d->file;
    config_eval_task entry = {.settings.where = file ? file : d->name, .include = {&file, file != NULL}};
    entry.task = file ? NULL : config_node_scalar(catalog->memory, d->name, d->name);
    task_set set = {0};
    drover_error why = {0};
    bool loads = !d->unreadable && task_set_read(catalog, NULL, (config_eval_tasks){&entry, 1}, folders, &set,
                                                 &why) == DROVER_OK;
    task_set_close(&set);
    if (why.status == DROVER_ERROR_MEMORY)
        return NULL;

    const char *output = task_key_text(d->keys, "output_type");
    const char *kind = task_key(d->keys, "group") ? "group"
                       : output                   ? output
                       : d->name                  ? "generate_until"
                                                  : NULL;
    const config_node *tag = task_key(d->keys, "tag");
    json_t *tags = json_array();
    for (size_t i = 0; i < task_item_count(tag); i++)
        json_array_append_new(tags, json_from_text(task_item(tag, i)->text));
    return json_pack("{so so so so so so}", "name", json_from_text(d->name), "kind", json_from_text(kind),
                     "tags", tags, "dataset_path", json_from_text(task_key_text(d->keys, "dataset_path")),
                     "file", json_from_text(file), "refused",
                     json_from_text(loads           ? NULL
                                    : d->unreadable ? d->unreadable
                                                    : why.message));
}

static drover_status describe_all(task_catalog *catalog, config_strings folders, json_t *all,
                                  drover_error *err) {
    for (size_t i = 0; i == 0 || i < folders.count; i++) {
        const task_index *index;
        TRY(task_catalog_index(catalog, folders.count ? folders.items[i] : NULL, &index, err));
        for (size_t j = 0; j < BUFFER_COUNT(&index->definitions, task_definition); j++) {
            const task_definition *d = &BUFFER_ITEMS(&index->definitions, task_definition)[j];
            if ((d->name || d->unreadable) && json_array_append_new(all, describe(catalog, folders, d)) != 0)
                return error_memory(err);
        }
    }
    return DROVER_OK;
}

static drover_status print_table(const json_t *all, drover_error *err) {
    output_table shown;
    output_table_begin(&shown, "name|kind|tag|data|refused");
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *one = json_array_get(all, i);
        const char *tag = json_string_value(json_array_get(json_object_get(one, "tags"), 0));
        output_table_cell(&shown, "%s", json_get_text(one, "name", "-"));
        output_table_cell(&shown, "%s", json_get_text(one, "kind", "-"));
        output_table_cell(&shown, "%s", tag ? tag : "-");
        output_table_cell(&shown, "%s", json_get_text(one, "dataset_path", "-"));
        output_table_cell(&shown, "%s", json_get_text(one, "refused", "-"));
    }
    return output_table_end(&shown, err);
}

drover_status eval_list(const cli_args *args, drover_error *err) {
    const char *folders[CLI_MAX_GIVEN];
    size_t count = args_all(args, "include-path", folders);
    if (args->given_count > count + 1 + args_has(args, "json"))
        return error_input(err, "--list takes only --include-path and --json");
    arena memory = {0};
    task_catalog catalog = {.memory = &memory};
    json_t *all = json_array();
    drover_status status = describe_all(&catalog, (config_strings){folders, count}, all, err);
    if (status == DROVER_OK)
        status = args_has(args, "json") ? output_json(json_incref(all), err) : print_table(all, err);
    json_decref(all);
    task_catalog_free(&catalog);
    arena_free(&memory);
    return status;
}
