/* The updates of a training workload, as sweep_trial_step gathers them for the trial's answers. */
#ifndef DROVER_WORKER_JOBS_SWEEP_TRAINING_H
#define DROVER_WORKER_JOBS_SWEEP_TRAINING_H

#include "worker/jobs/sweep/workload.h"

struct sweep_training {
    uint64_t steps_done, window_steps;
    sweep_step window;        /* Sums. */
    json_t *losses, *windows; /* Since the last answer. */
    bool failed;
};

#endif
