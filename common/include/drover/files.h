/* The files of a model, a tokenizer or an adapter: each has the name that it has in its folder, and a path
 * that may be anywhere. So a folder, a hub cache and a store of blobs all read alike. */
#ifndef DROVER_FILES_H
#define DROVER_FILES_H

#include <stddef.h>

#include <drover/error.h>

typedef struct {
    char *name; /* "config.json" */
    char *path;
} drover_file;

/* Start from {0}. Owns its strings, and keeps its items in order of name. */
typedef struct {
    char *label; /* What messages call the whole, such as a folder or a hub id. May be NULL. */
    drover_file *items;
    size_t count;
} drover_files;

/* Lists the regular files directly in `folder`, following links. `*files` is overwritten. */
drover_status drover_files_from_folder(const char *folder, drover_files *files, drover_error *err);

/* Replaces any file of that name. */
drover_status drover_files_add(drover_files *files, const char *name, const char *path, drover_error *err);
drover_status drover_files_set_label(drover_files *files, const char *label, drover_error *err);

/* The label, or a stand-in; never NULL. */
const char *drover_files_label(const drover_files *files);
/* The path of the file called `name`, or NULL. */
const char *drover_files_find(const drover_files *files, const char *name);

/* Leaves {0}. */
void drover_files_free(drover_files *files);

#endif
