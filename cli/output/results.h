#ifndef DROVER_CLI_OUTPUT_RESULTS_H
#define DROVER_CLI_OUTPUT_RESULTS_H

#include <stdbool.h>

#include "common/error.h"

/* Prints an output folder's summary.json: as it is, or as tables and sentences. */
drover_status results_print(const char *folder, bool as_json, drover_error *err);

#endif
