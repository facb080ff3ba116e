#ifndef DROVER_CLI_OUTPUT_PREFERENCE_H
#define DROVER_CLI_OUTPUT_PREFERENCE_H

#include "common/json.h"

/* The rewards of the summary's DPO stages, if it has any. */
drover_status results_print_preferences(const json_t *summary, drover_error *err);

#endif
