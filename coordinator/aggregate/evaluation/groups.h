/* A group's figures from its tasks', and sentences about differences. These read and make the summary's
 * entries, so they serve `drover compare` too. NULL means that memory ran out. */
#ifndef DROVER_COORDINATOR_AGGREGATE_EVALUATION_GROUPS_H
#define DROVER_COORDINATOR_AGGREGATE_EVALUATION_GROUPS_H

#include "common/json.h"
#include "proto/schemas/evaluation.pb-c.h"

/* `members` holds an entry of the summary's `evaluation` for each task, all of one target and precision. */
json_t *groups_entry(const Drover__TaskGroup *group, const json_t *members);

/* "task", "a" and "b", with which a comparison of two entries starts. */
json_t *groups_comparison_head(const json_t *a, const json_t *b);

/* Appends a comparison for each metric of two entries of one group, from their tasks' in `comparisons`. */
drover_status groups_compare(const json_t *a, const json_t *b, json_t *comparisons, drover_error *err);

/* Appends a comparison as a sentence about `b`. */
void groups_write_difference(const json_t *comparison, const char *a, const char *b, buffer *out);

#endif
