/* An adapter fits any model of its base's shapes, so only their names can hint at a wrong one. A name is a
 * folder or a hub id, and a copy may have any name: hence a warning, never an error. */
#ifndef DROVER_CLIENT_PREPARE_BASE_NAME_H
#define DROVER_CLIENT_PREPARE_BASE_NAME_H

#include <stdbool.h>

#include <drover/adapter.h>

#define BASE_NAME_WARNING_BYTES 480

/* False if either is NULL, if they are one folder, or if they end alike but for letter case and revision. */
bool base_name_differs(const char *a, const char *b);

/* Whether the adapter called `name` names another base than `model`. If so, `text` says that. */
bool base_name_warning(const drover_adapter *adapter, const char *name, const char *model,
                       char text[BASE_NAME_WARNING_BYTES]);
/* Logs that warning, if there is one. */
void base_name_check(const drover_adapter *adapter, const char *name, const char *model);

#endif
