/* Which keys a dataset may have depends on what it is for. */
#ifndef DROVER_CLIENT_CONFIG_SECTIONS_DATASET_RULES_H
#define DROVER_CLIENT_CONFIG_SECTIONS_DATASET_RULES_H

#include "client/config/loader.h"

/* `bound` may be NULL. */
drover_status config_finish_task_dataset(config_loader *l, const config_dataset *bound, config_task task);

#endif
