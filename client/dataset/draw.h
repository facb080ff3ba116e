/* Which rows `holdout` and `sample` leave. The choice depends on the seed, the rows' numbers in their files
 * and their classes: not on the model, max_length, the order of sort_by or the stage. Start from {0}. */
#ifndef DROVER_CLIENT_DATASET_DRAW_H
#define DROVER_CLIENT_DATASET_DRAW_H

#include "client/data/data.h"
#include "common/table.h"

typedef struct {
    buffer rows;
    text_table classes;
    buffer label;
    bool failed;

    /* After dataset_draw_choose. */
    buffer taken;          /* A byte for each row, in the order of their adding. */
    size_t held_out, left; /* What holdout takes, and what it leaves for sample. */
} dataset_draw;

/* `label` is the row's class or list of classes, or NULL. */
drover_status dataset_draw_add(dataset_draw *draw, size_t number, const data_value *label, drover_error *err);
/* Each class is drawn from in proportion to its size, and keeps a row for training. */
drover_status dataset_draw_choose(dataset_draw *draw, const config_dataset *dataset, drover_error *err);
void dataset_draw_free(dataset_draw *draw);

#endif
