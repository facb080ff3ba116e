/* An adapter fits any model of its base's shapes, so only their names can hint at a wrong one. A name is a
 * folder or a hub id, and a copy may have any name: hence a warning, never an error. */
#ifndef DROVER_CLIENT_PREPARE_BASE_NAME_H
#define DROVER_CLIENT_PREPARE_BASE_NAME_H

#include <stdbool.h>

#include <drover/adapter.h>

#include "common/arena.h"

#define BASE_COMMIT_BYTES 41
#define BASE_NAME_WARNING_BYTES 480

/* False if either is NULL, if they are one folder, or if they end alike but for letter case and revision. */
bool base_name_differs(const char *a, const char *b);

/* Whether the adapter called `name` names another base than `model`. If so, `text` says that. */
bool base_name_warning(const drover_adapter *adapter, const char *name, const char *model,
                       char text[BASE_NAME_WARNING_BYTES]);
/* Logs that warning, if there is one. */
void base_name_check(const drover_adapter *adapter, const char *name, const char *model);

/* The base that an adapter's folder names, with any `revision` of a hub id as NAME@REVISION; or NULL. */
drover_status base_name_read(const drover_files *adapter, arena *memory, const char **name,
                             drover_error *err);
/* The commit that a model's files have in the hub's cache. False if they are not in it. */
bool base_commit(const drover_files *model, char commit[BASE_COMMIT_BYTES]);
/* Warns if the adapter was trained on another commit of the model. */
void base_revision_check(const drover_files *adapter, const drover_files *model);

#endif
