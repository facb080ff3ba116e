/* The files that a dataset's `path`, `name` and `split` lead to. Those on the hub are fetched. */
#ifndef DROVER_CLIENT_DATASET_FILES_H
#define DROVER_CLIENT_DATASET_FILES_H

#include "client/config/sections/dataset.h"
#include "common/arena.h"

typedef struct {
    const char *name; /* For people: the path, or hf://datasets/ORG/NAME/FILE. */
    const char *path; /* On this machine. */
} dataset_file;

/* Start from {0}. Owns its strings. */
typedef struct {
    dataset_file *items; /* In the list's order; those of one glob or split by name. */
    size_t count;
    config_strings warnings; /* Such as a shard without the others. The caller shows them. */
    arena memory;
} dataset_files;

/* A mix has the files of all its parts. A relative path is looked for in the current folder, and then on the
 * hub. Without a `split`, a folder or a data set gives its only split, or else `train`. No file is an error.
 * Free `out` after a failure too. */
drover_status dataset_find_files(const config_dataset *dataset, dataset_files *out, drover_error *err);
void dataset_files_free(dataset_files *files);

/* Whether `name`, which as a file would be at `path`, is to be looked for on the hub. A missing file with a
 * data file's ending, or in a folder that exists, is only missing. */
bool dataset_may_be_hub_id(const char *name, const char *path);

#endif
