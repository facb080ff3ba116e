/* The names of the columns and keys that nothing took from a dataset's rows, each once. Start from {0}. */
#ifndef DROVER_CLIENT_DATASET_UNUSED_H
#define DROVER_CLIENT_DATASET_UNUSED_H

#include "client/data/data.h"
#include "common/table.h"

#define DATASET_MAX_UNUSED 1000 /* Names past these are only "more". */

typedef struct {
    text_table names;
    bool more, failed;
} dataset_unused;

/* Notes OWNER.NAME, or NAME where `owner` is NULL. */
void dataset_unused_add(dataset_unused *unused, const char *owner, const char *name);
/* Notes each member of `object` that was not taken. */
void dataset_unused_note(dataset_unused *unused, const char *owner, const data_value *object);
/* Appends "not used: 'id', 'messages.time'", or nothing if all was used. */
void dataset_unused_describe(const dataset_unused *unused, buffer *out);
void dataset_unused_free(dataset_unused *unused);

#endif
