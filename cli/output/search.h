#ifndef DROVER_CLI_OUTPUT_SEARCH_H
#define DROVER_CLI_OUTPUT_SEARCH_H

#include "common/json.h"

/* From the top summary of a search: the trials' values and rungs, and which keys mattered. */
drover_status results_print_search(const json_t *summary, drover_error *err);

#endif
