/* Joins the shards of one split, as one target scored it in one precision, so that each row counts once. */
#ifndef DROVER_COORDINATOR_AGGREGATE_EVALUATION_MERGE_H
#define DROVER_COORDINATOR_AGGREGATE_EVALUATION_MERGE_H

#include "coordinator/aggregate/evaluation/metrics.h"
#include "proto/codec.h"
#include "proto/schemas/released.pb-c.h"

typedef struct {
    const Drover__ValidationJob *job; /* What was asked. */
    const Drover__ValidationScores *scores;
} validation_shard;

/* Fills one of `rows` for each row of the split. A row that is missing or repeated, a shard that answers
 * another job, and a logit that is not finite are input errors. */
drover_status validation_merge(const Drover__ValidationSplit *split, const validation_shard *shards,
                               size_t shard_count, validation_row *rows, drover_error *err);

#endif
