/* A config as a submission, with the bytes of every blob that it names. Preparing writes to no folder but the
 * caches, so a bad config leaves nothing behind. The config must outlive the preparation. */
#ifndef DROVER_CLIENT_PREPARE_PREPARE_H
#define DROVER_CLIENT_PREPARE_PREPARE_H

#include "client/config/config.h"
#include "proto/codec.h"
#include "proto/schemas/experiment.pb-c.h"

/* One of `path` and `data` is set. */
typedef struct {
    Drover__Blob *blob;
    const char *path;
    const void *data;
} prepared_blob;

typedef struct {
    Drover__Submission *submission;
    buffer blobs;                 /* prepared_blob, without repeats */
    struct blob_numbers *numbers; /* By hash; private to prepare.c. */
    buffer preview;               /* What --dry-run shows. */
    arena memory;
} preparation;

/* On failure `*out` is {0}. */
drover_status prepare_run(const config_set *configs, bool preview, preparation *out, drover_error *err);
void prepare_free(preparation *prepared);

/* NULL if the submission does not name it. */
const prepared_blob *prepare_find_blob(const preparation *prepared, const Drover__Blob *blob);
/* Adds one that it lacks, and borrows what the item points to. */
drover_status prepare_keep_blob(preparation *prepared, const prepared_blob *item, drover_error *err);

#endif
