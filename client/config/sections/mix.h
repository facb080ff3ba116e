/* The rules of holdout, mix and replay, which tie datasets to each other. */
#ifndef DROVER_CLIENT_CONFIG_SECTIONS_MIX_H
#define DROVER_CLIENT_CONFIG_SECTIONS_MIX_H

#include "client/config/loader.h"

/* Hands the dataset's keys down to its parts, if it has any, and finishes those. */
drover_status config_finish_mix(config_loader *l, config_dataset *d, config_task task);
/* Whether it, or a part of it, has a holdout. */
bool config_holds_out(const config_dataset *d);
/* Between finishing a stage's dataset and its eval_dataset: makes the second from the first's holdout, and
 * finds what the stage replays. */
drover_status config_finish_stage_rows(config_loader *l, size_t index);

#endif
