/* `drover eval --list`: each task and group, and whether Drover can score it. No data is read. */
#ifndef DROVER_CLI_COMMANDS_EVAL_LIST_H
#define DROVER_CLI_COMMANDS_EVAL_LIST_H

#include "cli/args.h"

drover_status eval_list(const cli_args *args, drover_error *err);

#endif
