/* The one optimiser: AdamW with PyTorch's betas and epsilon, after clipping the gradient's norm. It steps a
 * set of parameters in place, and owns its vectors, which are laid out as the set's values. */
#ifndef DROVER_ENGINE_OPS_OPTIMIZER_H
#define DROVER_ENGINE_OPS_OPTIMIZER_H

#include "engine/ops/ops.h"

typedef struct {
    parameter_set set;
    float *gradient;        /* of the pending step, with the set's spare values: add to it */
    float *mean, *variance; /* the second follows the first in memory */
    float *squares;         /* of the gradient, a sum for each run of it */
    uint64_t steps;
} optimizer;

/* False if memory runs out. */
bool optimizer_init(optimizer *o, const parameter_set *set);
void optimizer_free(optimizer *o);

typedef struct {
    double learning_rate, weight_decay;
    double max_norm;   /* 0 turns clipping off */
    double loss_scale; /* that the gradient carries */
    bool skip;
} optimizer_args;

/* Returns the gradient's norm, without the loss scale. Unless that is not finite or the step is skipped,
 * clips the gradient and takes a step. Either way it leaves the gradient zero. */
double optimizer_update(drover_context *ctx, optimizer *o, optimizer_args args);
void optimizer_zero(drover_context *ctx, optimizer *o);

#endif
