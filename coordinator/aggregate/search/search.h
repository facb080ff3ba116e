/* A search's part of the summaries: each variant's rungs, the order of those that were stopped, the best
 * one's config, and which keys mattered. */
#ifndef DROVER_COORDINATOR_AGGREGATE_SEARCH_SEARCH_H
#define DROVER_COORDINATOR_AGGREGATE_SEARCH_SEARCH_H

#include "coordinator/aggregate/aggregator.h"

/* Under halving, before the variant's aggregators: sets "rungs" and "stopped_at_step", and leaves in `a` one
 * job for the halved stage, and only the sections that were planned. A job that paused is shown as one that
 * has got as far as a checkpoint. `furthest` is search_furthest_rung's. */
drover_status search_narrow(aggregator *a, const Drover__SearchSpec *search, uint32_t furthest,
                            drover_error *err);
/* The latest rung that any variant has a job for. */
uint32_t search_furthest_rung(const aggregate_input *input);

/* For any grid, after the ranking. `summaries` are the variants', in the submission's order. */
drover_status search_conclude(aggregator *top, const Drover__Submission *submission, const json_t *summaries,
                              drover_error *err);

/* For each key of the entries' "grid", the share of the variance of their ranks that its value explains, the
 * p-value of that, and its best values; the largest share first. `scores` has one for each entry, lower being
 * better and NaN unknown. NULL if memory runs out. */
json_t *search_importance(const json_t *entries, const double *scores, arena *memory);

#endif
