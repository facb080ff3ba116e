/* Ctrl-C, SIGTERM and SIGHUP as a flag, for commands that have something to finish before they exit. */
#ifndef DROVER_CLI_INTERRUPT_H
#define DROVER_CLI_INTERRUPT_H

#include "common/error.h"

void interrupt_catch(void);
/* How many have come. */
int interrupt_count(void);
/* Fails once one has. It fits session_options.check. */
drover_status interrupt_check(void *unused, drover_error *err);

#endif
