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
    optimizer optimizer; /* its gradient is the sum of this update's so far */
    double pending_loss;
    float pending_sums[OBJECTIVE_SUMS];
    float *micro_batch_gradient; /* for drover_trainer_step */
};

void trainer_drop_pending(drover_trainer *trainer);

#endif
