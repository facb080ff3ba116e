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

/* What an objective may report beside its loss, each as a sum over the targets. */
enum { OBJECTIVE_CHOSEN_REWARD, OBJECTIVE_REJECTED_REWARD, OBJECTIVE_CORRECT, OBJECTIVE_SUMS };
_Static_assert((int)OBJECTIVE_SUMS <= (int)PARAMETER_SET_SPARE,
               "they follow a gradient, which has its set's size");

/* One forward pass, of whole rows. */
typedef struct {
    const drover_model *model;
    double beta;           /* DPO's */
    const batch_row *rows; /* two for each pair */
    model_batch batch;
    objective_targets targets;
    float weight; /* of each target's loss in the update's: 1 / targets */
    float *sums;  /* to add to */
} objective_pass;

typedef struct {
    drover_status (*check_model)(const drover_model *model, drover_error *err);
    /* May be NULL. The row's tokens have been checked. */
    drover_status (*check_row)(const drover_model *model, objective_targets targets,
                               const drover_example *row, drover_error *err);
    /* How many of a row's first tokens its loss depends on, and how many targets an example has. */
    uint32_t (*length)(const drover_example *row);
    uint32_t (*targets)(const drover_example *example);
    /* Runs the model, writes each target's loss, and starts the gradient of weight * their sum. */
    void (*loss)(const objective_pass *pass, float *losses);
    bool pairs; /* an example is two rows, and a gradient ends in the OBJECTIVE_SUMS */
} objective;

uint32_t objective_one_target(const drover_example *example);
/* A check_row: the example's label is one of the rows of `targets`. */
drover_status objective_check_target_row(const drover_model *model, objective_targets targets,
                                         const drover_example *row, drover_error *err);

extern const objective objective_causal_lm, objective_classify, objective_multi_label, objective_regress,
    objective_dpo;

/* NULL for a task that does not exist. */
const objective *objective_for(drover_task task);

#endif
