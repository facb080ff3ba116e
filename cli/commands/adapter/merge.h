#ifndef DROVER_CLI_COMMANDS_ADAPTER_MERGE_H
#define DROVER_CLI_COMMANDS_ADAPTER_MERGE_H

#include <drover/analysis.h>

#include "cli/commands/adapter/input.h"

/* Writes the base with its adapter folded in, and their side files, as a transformers folder. */
drover_status adapter_merge_into(const adapter_input *input, drover_dtype dtype, const char *folder,
                                 drover_merge_report *report, drover_error *err);

#endif
