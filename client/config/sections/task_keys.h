/* Which of a dataset's keys each task takes. */
#ifndef DROVER_CLIENT_CONFIG_SECTIONS_TASK_KEYS_H
#define DROVER_CLIENT_CONFIG_SECTIONS_TASK_KEYS_H

#include "client/config/loader.h"

/* Refuses the keys that the task would ignore, and checks label_names. */
drover_status config_finish_task_keys(config_loader *l, config_dataset *d, config_task task);

#endif
