/* metric_list, filter_list and aggregate_metric_list as the messages that the coordinator scores by. Each
 * list may be NULL. What Drover cannot compute as lm-evaluation-harness does is refused by name. */
#ifndef DROVER_CLIENT_TASKS_SCORING_H
#define DROVER_CLIENT_TASKS_SCORING_H

#include "client/config/node.h"
#include "proto/codec.h"
#include "proto/schemas/evaluation.pb-c.h"

/* These read the task's `output`. */
drover_status task_read_metrics(arena *memory, const config_node *list, Drover__Task *task,
                                drover_error *err);
drover_status task_read_filters(arena *memory, const config_node *list, Drover__Task *task,
                                drover_error *err);

/* `tasks` are the group's. An aggregate without a filter_list is taken for each filter that they have. */
drover_status task_read_aggregates(arena *memory, const config_node *list, const Drover__Task *const *tasks,
                                   size_t task_count, Drover__TaskGroup *group, drover_error *err);

/* Whether the task reports this metric, asked for or not. */
bool task_has_metric(const Drover__Task *task, const char *name);
/* Appends a line TASK/METRIC for each figure that the task may report. */
void task_list_figures(const Drover__Task *task, buffer *names);
bool task_has_filter(const Drover__Task *task, Drover__FilterKind kind);

#endif
