/* A trainer's insides. Each vector has `count` values, laid out as the adapter's trainable ones are. */
#ifndef DROVER_ENGINE_TRAIN_TRAINER_H
#define DROVER_ENGINE_TRAIN_TRAINER_H

#include "engine/train/objectives/objective.h"

struct drover_trainer {
    drover_model *model;
    drover_train_options options;
    const objective *objective;
    objective_targets targets;
    size_t count;
    size_t decayed_count; /* the rest are biases */
    float *parameters;    /* the adapter's */
    float *mean, *variance;
    uint64_t steps_done;

    float *pending; /* the sum of this update's gradients so far */
    double pending_loss;
    float *micro_batch_gradient; /* for drover_trainer_step */
};

void trainer_drop_pending(drover_trainer *trainer);

#endif
