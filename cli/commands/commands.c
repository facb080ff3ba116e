#include "cli/commands/commands.h"

#define CLI_LIST(name) &cli_##name,
const cli_command *const cli_commands[] = {CLI_COMMANDS(CLI_LIST) NULL};
