/* What a transformer is trained for. An objective says which tokens of a row matter and what their loss is;
 * the trainer batches the rows, runs the backward pass and takes the step.
 *
 * To add one: a value of drover_task, a file here that defines its `objective`, and a line in table.c.
 */
#ifndef DROVER_ENGINE_TRAIN_OBJECTIVES_OBJECTIVE_H
#define DROVER_ENGINE_TRAIN_OBJECTIVES_OBJECTIVE_H

#include <drover/train.h>

#include "engine/models/forward.h"

/* [rows, labels]; an example's `label` is its row. */
typedef struct {
    const float *values;
    size_t rows;
} objective_targets;

/* One forward pass, of whole rows. */
typedef struct {
    const drover_model *model;
    const batch_row *rows;
    model_batch batch;
    objective_targets targets;
    float weight; /* of each target's loss in the update's: 1 / targets */
} objective_pass;

typedef struct {
    drover_status (*check_model)(const drover_model *model, drover_error *err);
    /* May be NULL. The row's tokens have been checked. */
    drover_status (*check_row)(const drover_model *model, objective_targets targets,
                               const drover_example *row, drover_error *err);
    /* How many of the row's first tokens its loss depends on, and how many targets it has. */
    uint32_t (*length)(const drover_example *row);
    uint32_t (*targets)(const drover_example *row);
    /* Runs the model, writes each target's loss, and starts the gradient of weight * their sum. */
    void (*loss)(const objective_pass *pass, float *losses);
} objective;

extern const objective objective_causal_lm, objective_classify, objective_multi_label, objective_regress;

/* NULL for a task that does not exist. */
const objective *objective_for(drover_task task);

#endif
