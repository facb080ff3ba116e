/* Divides a task's rows into shards of about equal cost, keeping together the rows that start alike. */
#ifndef DROVER_COORDINATOR_PLAN_EVALUATION_SHARDS_H
#define DROVER_COORDINATOR_PLAN_EVALUATION_SHARDS_H

#include <stdint.h>

#include "common/arena.h"

typedef struct {
    uint32_t *rows; /* Every row once. */
    size_t *starts; /* [count + 1]: shard i is rows[starts[i]] up to rows[starts[i + 1]], and never empty. */
    size_t count;
} row_shards;

/* Makes at most one shard for every `shard_rows` rows, in `memory`. A group is divided only if it is larger
 * than that. With no `groups`, each shard is a run of neighbours. */
drover_status row_shards_make(const uint32_t *groups, const uint32_t *costs, size_t row_count,
                              uint32_t shard_rows, arena *memory, row_shards *out, drover_error *err);

#endif
