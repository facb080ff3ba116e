/* A trainer's insides: a model's set of trained parameters, an objective and the optimiser. */
#ifndef DROVER_ENGINE_TRAIN_TRAINER_H
#define DROVER_ENGINE_TRAIN_TRAINER_H

#include "engine/ops/optimizer.h"
#include "engine/train/objectives/objective.h"

struct drover_trainer {
    drover_model *model;
    drover_train_options options;
    const objective *objective;
    objective_targets targets;
    double beta;
    drover_rewards rewards;
    optimizer optimizer; /* its gradient is the sum of this update's so far */
    double pending_loss;
    bool pending; /* if not, that gradient is zeros */
    float *
        micro_batch_gradient; /* for drover_trainer_add; untouched until an update has a second micro-batch */
};

/* As drover_trainer_gradient, into a gradient that is zeros. */
drover_status trainer_run(drover_trainer *trainer, const drover_example *rows, size_t count, uint64_t step,
                          uint64_t update_targets, float *gradient, double *loss_sum, drover_error *err);

void trainer_drop_pending(drover_trainer *trainer);

#endif
