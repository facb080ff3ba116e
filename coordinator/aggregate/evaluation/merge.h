/* Joins a piece's shards, so that each request counts once. */
#ifndef DROVER_COORDINATOR_AGGREGATE_EVALUATION_MERGE_H
#define DROVER_COORDINATOR_AGGREGATE_EVALUATION_MERGE_H

#include "common/arena.h"
#include "coordinator/aggregate/evaluation/piece.h"

typedef struct {
    const Drover__RequestJob *job; /* What was asked. */
    const Drover__Answers *answers;
} merge_shard;

/* Fills the piece's merged fields. A request that is missing or repeated, and a shard that answers another
 * job, are input errors. */
drover_status merge_shards(piece *p, const merge_shard *shards, size_t count, arena *memory,
                           drover_error *err);

/* An input error that names the first row with a logit or a log-likelihood that is not finite. */
drover_status merge_check_finite(const piece *p, drover_error *err);

#endif
