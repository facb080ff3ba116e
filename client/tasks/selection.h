/* What the entries of `evaluation.tasks` stand for: names are looked up, files read, and groups and tags
 * opened, down to the keys of single tasks. A name is looked for in `include_path`, then in and below the
 * folder of the group's file, then among the shipped tasks. Everything is in the catalog's memory. */
#ifndef DROVER_CLIENT_TASKS_SELECTION_H
#define DROVER_CLIENT_TASKS_SELECTION_H

#include "client/config/config.h"
#include "client/tasks/catalog.h"

#define TASK_MAX_SELECTED 10000 /* Tasks and groups together. */

typedef struct {
    const char *name; /* Safe as part of a file's name. */
    const config_node *keys;
    const config_eval_task *entry;
} selected_task;

typedef struct {
    const char *name;
    const config_node *aggregates; /* Its aggregate_metric_list, or NULL. */
    uint32_t *tasks;               /* Indexes of selected tasks, those of its subgroups too. */
    size_t task_count;
} selected_group;

/* Start from the first two fields. */
typedef struct {
    task_catalog *catalog;
    config_strings include_path;
    buffer tasks;  /* selected_task, in the config's order */
    buffer groups; /* selected_group, each after its subgroups */
    size_t visits;
} task_selection;

/* The entry must outlive the selection. */
drover_status task_selection_add(task_selection *selection, const config_eval_task *entry, drover_error *err);
void task_selection_free(task_selection *selection);

#endif
