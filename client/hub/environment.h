/* The environment, as huggingface_hub reads it. */
#ifndef DROVER_CLIENT_HUB_ENVIRONMENT_H
#define DROVER_CLIENT_HUB_ENVIRONMENT_H

#include <limits.h>
#include <stdbool.h>

#include "common/error.h"

/* The variable's value; NULL if it is unset or empty. */
const char *hub_variable(const char *name);
bool hub_is_switched_on(const char *name);

/* Expands a leading ~ or ~USER, and then $NAME and ${NAME}. What is not known stays as it is written. */
drover_status hub_expand_path(char path[PATH_MAX], const char *text, drover_error *err);
/* The folder of the token, and that of the repositories. */
drover_status hub_find_folders(char home[PATH_MAX], char cache[PATH_MAX], drover_error *err);

#endif
