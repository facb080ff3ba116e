/* The tasks and groups that a config names, checked. No data or model is opened.
 *
 * From here a task goes on in two steps: questions.h turns its rows into text, and requests.h that text into
 * one tokenizer's tokens. docs/evaluation.md describes task files.
 */
#ifndef DROVER_CLIENT_TASKS_TASKS_H
#define DROVER_CLIENT_TASKS_TASKS_H

#include "client/tasks/spec.h"

typedef struct {
    task_spec *tasks;
    size_t count;
    Drover__TaskGroup *groups; /* Their tasks are indexes into `tasks`. */
    size_t group_count;
} task_set;

/* `variant` holds the entries; it may be NULL where they are only checked. The set is in the catalog's
 * memory. Close it after a failure too. */
drover_status task_set_read(task_catalog *catalog, const config *variant, config_eval_tasks entries,
                            config_strings include_path, task_set *out, drover_error *err);
void task_set_close(task_set *set);

#endif
