/* The part of command.c that the sweep's section is made with. */
#ifndef DROVER_CLIENT_CONFIG_SECTIONS_COMMAND_KEYS_H
#define DROVER_CLIENT_CONFIG_SECTIONS_COMMAND_KEYS_H

#include "client/config/sections/section.h"

extern const config_section config_command_section;
drover_status config_finish_command(config_loader *l, config_command *command);

#endif
