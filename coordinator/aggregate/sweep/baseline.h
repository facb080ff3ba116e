/* A command's row beside that of its baseline, with which it took turns. */
#ifndef DROVER_COORDINATOR_AGGREGATE_SWEEP_BASELINE_H
#define DROVER_COORDINATOR_AGGREGATE_SWEEP_BASELINE_H

#include "common/json.h"

/* Sets the row's "baseline" and "regression" and, if both succeeded, its ratios and verdicts and those in its
 * statistics. `threshold` is a share. */
drover_status sweep_baseline_compare(json_t *row, const json_t *baseline, double threshold,
                                     drover_error *err);

/* Appends what changed, as "takes 1.10 times as long (1.08 to 1.12)". Nothing, if all is within the noise. */
void sweep_baseline_describe(const json_t *row, buffer *out);

#endif
