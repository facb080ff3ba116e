/* A task's rows as the `datasets` library hands them to a template: every row has every column, and a table's
 * column of numbers holds numbers. Start from {0}. */
#ifndef DROVER_CLIENT_TASKS_DOCUMENTS_H
#define DROVER_CLIENT_TASKS_DOCUMENTS_H

#include "client/dataset/files.h"
#include "client/tasks/field.h"
#include "common/table.h"

#define TASK_MAX_DOCUMENT_BYTES ((size_t)2 << 30) /* Of one split, as JSON. */

typedef struct {
    size_t count;
    dataset_files files; /* With the warnings of finding them. */

    buffer json;   /* The rows, each followed by NUL. */
    buffer places; /* Private. */
    text_table columns;
    buffer kinds; /* A byte a column: what its cells could all be. */
    const char *where;
} task_documents;

/* At most `limit` rows, unless that is 0. With `wikitext_pages`, a plain text file gives a row {page} for
 * each of its articles. Free `out` after a failure too. */
drover_status task_documents_load(const config_dataset *dataset, uint32_t limit, bool wikitext_pages,
                                  task_documents *out, drover_error *err);
/* The rows of a task file's `samples`. */
drover_status task_documents_from_yaml(const config_node *list, task_documents *out, drover_error *err);
void task_documents_free(task_documents *documents);

/* Release it with task_document_free, after a failure too. */
drover_status task_documents_get(const task_documents *documents, size_t index, task_document *out,
                                 drover_error *err);
void task_document_free(task_document *document);

/* Puts the row's file and line before the error that is set. */
drover_status task_documents_blame(const task_documents *documents, size_t index, drover_error *err);

#endif
