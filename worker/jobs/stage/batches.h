/* Which rows each update takes. That is a function of the job and the step alone, so a resumed stage and a
 * helper need no state to agree with the leader. An epoch's last update takes whatever rows remain. */
#ifndef DROVER_WORKER_JOBS_STAGE_BATCHES_H
#define DROVER_WORKER_JOBS_STAGE_BATCHES_H

#include <drover/train.h>

#include "common/arena.h"
#include "proto/schemas/stage.pb-c.h"

typedef struct {
    const Drover__StageJob *spec;
    const drover_example *all;
    size_t all_count;
    uint32_t *order; /* Of all rows, in `epoch`. */

    /* The update that was last selected. */
    uint64_t step, epoch; /* Each from 1. */
    drover_example *rows;
    size_t count, micro_batches;
    uint64_t targets;
} stage_batches;

drover_task stage_task(Drover__StageTask task);

/* Borrows `spec` and `rows`. */
drover_status stage_batches_init(stage_batches *batches, const Drover__StageJob *spec,
                                 const drover_example *rows, size_t count, arena *memory, drover_error *err);
void stage_batches_select(stage_batches *batches, uint64_t step);

/* The most micro-batches in any update. */
size_t stage_batches_most_micro(const stage_batches *batches);
const drover_example *stage_batches_micro(const stage_batches *batches, size_t index, size_t *count);
/* The tokens of a micro-batch, which is what its time goes by. */
uint64_t stage_batches_tokens(const stage_batches *batches, size_t index);

#endif
