/* Task files, and the names of tasks, groups and tags in the shipped ones or in a folder.
 *
 * A catalog reads each file and folder once. All that it returns is in `memory`, which is the caller's.
 */
#ifndef DROVER_CLIENT_TASKS_CATALOG_H
#define DROVER_CLIENT_TASKS_CATALOG_H

#include "client/config/node.h"
#include "common/table.h"

#define TASK_MAX_NESTING 16   /* Of includes, of groups, and of the folders that are searched. */
#define TASK_MAX_FILES 200000 /* Of any kind, in a folder that is searched. */

typedef struct {
    arena *memory;
    text_table paths;
    buffer files;   /* const config_node *, by a path's number; NULL for one that failed */
    buffer indexes; /* task_index * */
} task_catalog;

typedef struct {
    const char *name; /* NULL if the file cannot be read, or defines neither a task nor a group. */
    const char *file; /* NULL for a shipped one. */
    const config_node *keys;
    const config_node *tags;
    const char *unreadable; /* Why, or NULL. */
} task_definition;

typedef struct {
    const char *folder; /* NULL for the shipped tasks. */
    buffer definitions; /* task_definition, in order of path */
    table names;
} task_index;

void task_catalog_free(task_catalog *catalog);

/* A file's keys, over those of the files that it includes. */
drover_status task_catalog_file(task_catalog *catalog, const char *path, const config_node **keys,
                                drover_error *err);
/* Every *.yaml at or below `folder`, or with NULL the shipped tasks. */
drover_status task_catalog_index(task_catalog *catalog, const char *folder, const task_index **index,
                                 drover_error *err);

/* The first task or group of this name, or NULL. */
const task_definition *task_index_find(const task_index *index, const char *name);
/* Appends a `const task_definition *` for each task with this tag, in order of name. */
void task_index_tagged(const task_index *index, const char *tag, buffer *found);

#endif
