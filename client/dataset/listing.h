/* The names of the files below a folder, and patterns over such names. */
#ifndef DROVER_CLIENT_DATASET_LISTING_H
#define DROVER_CLIENT_DATASET_LISTING_H

#include "client/config/types.h"
#include "common/arena.h"

#define LISTING_MAX_FILES 100000

/* Relative names in order, to `depth` levels, following links. Hidden files and folders are left out. */
drover_status listing_of_folder(arena *memory, const char *folder, int depth, config_strings *names,
                                drover_error *err);
void listing_sort(config_strings *names);

bool listing_is_pattern(const char *text);
/* As a shell matches, and a part that starts with ** also passes any number of folders. What describes a data
 * set, such as README.md, matches only a pattern that names it. */
bool listing_matches(const char *pattern, const char *name);

#endif
