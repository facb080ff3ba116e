/* A sweep's rows in plain sentences. */
#ifndef DROVER_COORDINATOR_AGGREGATE_SWEEP_ADVICE_H
#define DROVER_COORDINATOR_AGGREGATE_SWEEP_ADVICE_H

#include "common/json.h"

/* An entry for each workload, model, batch size and length on each CPU model or, with `by_worker`, on each
 * worker. It names the fastest setting within the quality bounds, with a null precision if there is none, and
 * has two sentences: "ratios", each precision's speed against fp32, or null; and "sentence", the advice.
 * The array is the caller's; NULL if memory ran out. */
json_t *sweep_advise(const json_t *rows, bool by_worker);

#endif
