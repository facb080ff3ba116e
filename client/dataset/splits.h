/* Which files of a folder or a repository make up a split, by the rules of the `datasets` library: the
 * `configs` at the top of README.md, or else the words in the names of files and folders. */
#ifndef DROVER_CLIENT_DATASET_SPLITS_H
#define DROVER_CLIENT_DATASET_SPLITS_H

#include "client/config/sections/dataset.h"
#include "common/arena.h"

typedef struct {
    const config_dataset *dataset; /* For its name and split. */
    config_strings names;          /* Of all the files, in order. */
    const char *card;              /* The text of README.md, or "". */

    config_strings chosen;
    config_strings strays; /* Data files that no rule gives to any split, or in another format than most. */
} split_choice;

/* Errors do not name the folder. */
drover_status split_choose(arena *memory, split_choice *choice, drover_error *err);
/* Whether the name ends as a data file's does. */
bool split_is_data_name(const char *name);

#endif
