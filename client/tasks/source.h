/* Where a task's rows come from: the arguments of `datasets.load_dataset` as one of our datasets, unless the
 * config names its own. Nothing is opened or fetched here. */
#ifndef DROVER_CLIENT_TASKS_SOURCE_H
#define DROVER_CLIENT_TASKS_SOURCE_H

#include "client/config/config.h"
#include "client/config/node.h"

/* As they are written. Absent ones are NULL. */
typedef struct {
    const char *where, *config_dir;
    const config_node *dataset_path, *dataset_kwargs, *samples;
    const config_node *dataset, *fewshot_dataset; /* Paths, in a task file or a group's member. */
    const char *dataset_name, *training_split, *validation_split, *test_split, *fewshot_split;
    bool wikitext_pages;
} task_source_keys;

typedef struct {
    const config_dataset *rows;
    /* Solved rows come from one of these two. Both are NULL if none are needed. */
    const config_dataset *solved_rows;
    const config_node *samples;
    bool draws_spare;    /* One more is drawn than is needed, in case the row that is asked is among them. */
    bool wikitext_pages; /* A plain text file is one of WikiText's, and a row is a page of it. */
    /* The task's dataset_name, if the entry's `dataset` takes no notice of it. */
    const char *unused_name;
} task_sources;

drover_status task_sources_find(arena *memory, const task_source_keys *keys, const config_eval_task *entry,
                                bool fewshot, task_sources *out, drover_error *err);

#endif
