/* Adds a task that language models answer to the variant's spec, with each target's requests. */
#ifndef DROVER_CLIENT_PREPARE_EVALUATION_TASKS_PROMPTED_H
#define DROVER_CLIENT_PREPARE_EVALUATION_TASKS_PROMPTED_H

#include "client/prepare/evaluation/targets.h"
#include "client/tasks/spec.h"

typedef struct {
    const task_spec *spec;
    const evaluation_target *targets;
    size_t target_count;
    bool shown; /* The dry run shows its first row. */
} prompted_task;

/* `index` gets the task's place in the spec. */
drover_status prompted_task_add(preparer *p, const prompted_task *task, uint32_t *index, drover_error *err);

/* `shard_rows`, or if that is absent as many rows as make a job of a minute or so. */
uint32_t task_shard_rows(const task_spec *spec);

#endif
