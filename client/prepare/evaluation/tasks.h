/* `evaluation` as messages: each of its tasks, for each target that can answer it. */
#ifndef DROVER_CLIENT_PREPARE_EVALUATION_TASKS_H
#define DROVER_CLIENT_PREPARE_EVALUATION_TASKS_H

#include "client/prepare/preparer.h"
#include "client/tasks/catalog.h"

/* `files` keeps task files between variants, in p->memory. */
drover_status prepare_tasks(preparer *p, task_catalog *files, drover_error *err);

#endif
