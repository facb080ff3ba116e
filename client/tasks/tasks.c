#include "client/tasks/tasks.h"

#include <string.h>

#include "client/tasks/scoring.h"

static drover_status read_group(arena *memory, const task_set *set, const selected_group *selected,
                                Drover__TaskGroup *group, drover_error *err) {
    const Drover__Task **members = ARENA_NEW(memory, const Drover__Task *, selected->task_count);
    if (!members)
        return error_memory(err);
    for (size_t i = 0; i < selected->task_count; i++)
        members[i] = set->tasks[selected->tasks[i]].message;
    *group = (Drover__TaskGroup)DROVER__TASK_GROUP__INIT;
    group->name = (char *)selected->name;
    group->tasks = selected->tasks;
    group->n_tasks = selected->task_count;
    return task_read_aggregates(memory, selected->aggregates, members, selected->task_count, group, err);
}

/* Tasks that read different parts of a data set cannot all be given the same file. */
static drover_status check_shared_dataset(const task_spec *before, const task_spec *task, drover_error *err) {
    const char *first = before->sources.unused_name, *second = task->sources.unused_name;
    if (before->settings != task->settings || !first || !second || strcmp(first, second) == 0)
        return DROVER_OK;
    return error_input(
        err,
        "%s: %s and %s have different rows, but would both read this dataset; write {name} in its "
        "path for each one's dataset_name, such as %s",
        task->settings->where, before->message->name, task->message->name, first);
}

static drover_status read_selected(const task_selection *selection, const config *variant, task_set *out,
                                   drover_error *err) {
    arena *memory = selection->catalog->memory;
    size_t tasks = BUFFER_COUNT(&selection->tasks, selected_task);
    size_t groups = BUFFER_COUNT(&selection->groups, selected_group);
    out->tasks = ARENA_NEW(memory, task_spec, tasks);
    out->groups = ARENA_NEW(memory, Drover__TaskGroup, groups);
    TRY(arena_status(memory, err));
    for (size_t i = 0; i < tasks; i++) {
        TRY(task_spec_read(memory, variant, &BUFFER_ITEMS(&selection->tasks, selected_task)[i],
                           &out->tasks[out->count++], err));
        if (i)
            TRY(check_shared_dataset(&out->tasks[i - 1], &out->tasks[i], err));
    }
    for (size_t i = 0; i < groups; i++)
        TRY(read_group(memory, out, &BUFFER_ITEMS(&selection->groups, selected_group)[i],
                       &out->groups[out->group_count++], err));
    return DROVER_OK;
}

drover_status task_set_read(task_catalog *catalog, const config *variant, config_eval_tasks entries,
                            config_strings include_path, task_set *out, drover_error *err) {
    task_selection selection = {.catalog = catalog, .include_path = include_path};
    drover_status status = DROVER_OK;
    *out = (task_set){0};
    for (size_t i = 0; status == DROVER_OK && i < entries.count; i++)
        status = task_selection_add(&selection, &entries.items[i], err);
    if (status == DROVER_OK)
        status = read_selected(&selection, variant, out, err);
    task_selection_free(&selection);
    return status;
}

void task_set_close(task_set *set) {
    for (size_t i = 0; i < set->count; i++)
        task_spec_close(&set->tasks[i]);
    *set = (task_set){0};
}
