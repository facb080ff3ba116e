/* A trainer's insides: a model's set of trained parameters, an objective and the optimiser. */
#ifndef DROVER_ENGINE_TRAIN_TRAINER_H
#define DROVER_ENGINE_TRAIN_TRAINER_H

#include "engine/ops/optimizer.h"
#include "engine/train/objectives/objective.h"
#include "engine/train/sums.h"

struct drover_trainer {
    drover_model *model;
    drover_train_options options;
    const objective *objective;
    objective_targets targets;
    double beta;
    drover_rewards rewards;
    optimizer optimizer;
    gradient_sums sums; /* of the pending update; the first is the optimiser's gradient */
    float *gathered;    /* a team's pending sum, as a whole; made on first use */
    bool incomplete;    /* drover_trainer_accumulate ran out of memory, which the update will say */
};

/* As drover_trainer_gradient, into a gradient that is zeros. */
drover_status trainer_run(drover_trainer *trainer, const drover_example *rows, size_t count, uint64_t step,
                          uint64_t update_targets, float *gradient, double *loss_sum, drover_error *err);

#endif
