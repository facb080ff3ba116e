/* The rows that a sweep's workloads give a transformer: a dataset's, or seeded windows of a built-in text. */
#ifndef DROVER_CLIENT_PREPARE_SWEEP_ROWS_H
#define DROVER_CLIENT_PREPARE_SWEEP_ROWS_H

#include "client/prepare/preparer.h"

typedef struct {
    config_workload workload;
    const prepared_model *model;
    const config_dataset *dataset; /* NULL for the built-in text. */
    bool classifies;               /* The rows have labels, rather than graded tokens. */
} sweep_source;

/* Whether the dataset is surely text for a language model, and so not MNLI rows. */
bool sweep_rows_are_language(const config_dataset *dataset);

/* Sets the rows and answer tokens of `work`, whose batch size and length are set. `*longest` is the most
 * tokens in a row. */
drover_status sweep_rows_add(preparer *p, const sweep_source *source, Drover__SweepCase *work,
                             uint32_t *longest, drover_error *err);

#endif
