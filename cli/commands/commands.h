/* Every command, in the order of `drover --help`. X(run) is `const cli_command cli_run`, from
 * cli/commands/run.c. */
#ifndef DROVER_CLI_COMMANDS_COMMANDS_H
#define DROVER_CLI_COMMANDS_COMMANDS_H

#include "cli/args.h"

/* clang-format off */
#define CLI_COMMANDS(X) \
    X(run) X(eval) X(predict) X(init) X(schema) X(report) X(compare) X(history) \
    X(generate) X(tokenize) X(export) X(adapter_inspect) X(adapter_diff) X(adapter_merge) \
    X(coordinator) X(worker) X(executor) X(autoscale_slurm) X(manual) \
    X(submit) X(status) X(workers) X(logs) X(wait) X(fetch) X(cancel) X(retry) \
    X(drain) X(backup) X(gc) X(keys_rotate)
/* clang-format on */

#define CLI_DECLARE(name) extern const cli_command cli_##name;
CLI_COMMANDS(CLI_DECLARE)
#undef CLI_DECLARE

/* Ends with NULL. */
extern const cli_command *const cli_commands[];

#endif
