/* What a stage remembers besides its trainer's state: its losses, its evaluations and its best parameters.
 * With that state it makes the checkpoint. Start from {0}; it owns its buffers. */
#ifndef DROVER_WORKER_JOBS_STAGE_HISTORY_H
#define DROVER_WORKER_JOBS_STAGE_HISTORY_H

#include "worker/jobs/stage/setup.h"

typedef struct {
    double loss_total;
    buffer eval_steps;      /* uint64_t */
    buffer eval_losses;     /* double */
    buffer best_parameters; /* Under keep_best. */
} stage_history;

/* Records an evaluation of the adapter as it stands. */
drover_status stage_history_add_evaluation(stage_history *history, const stage_setup *stage, double loss,
                                           drover_error *err);
/* The evaluations since the last that beat all before it by more than `min_gain`. */
size_t stage_history_stalls(const stage_history *history, double min_gain);

/* All of it but the best parameters. It points into the history. */
Drover__StageOutcome stage_history_outcome(const stage_history *history, const stage_setup *stage);
/* The reverse, into an empty history. */
drover_status stage_history_restore(stage_history *history, const Drover__StageOutcome *outcome,
                                    drover_error *err);

/* Goes back to the best parameters under keep_best, and adds the outcome to the job's result. */
drover_status stage_history_finish(const stage_history *history, stage_setup *stage, drover_error *err);

void stage_history_free(stage_history *history);

#endif
