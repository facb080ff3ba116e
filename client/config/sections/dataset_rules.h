/* Which keys a dataset may have depends on what it is for. */
#ifndef DROVER_CLIENT_CONFIG_SECTIONS_DATASET_RULES_H
#define DROVER_CLIENT_CONFIG_SECTIONS_DATASET_RULES_H

#include "client/config/loader.h"

/* A stage's `dataset`. Its `eval_dataset` has the same keys, and more. */
extern const config_section config_training_dataset_section;

/* `bound` may be NULL. */
drover_status config_finish_task_dataset(config_loader *l, const config_dataset *bound, config_task task);

#endif
