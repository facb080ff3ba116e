/* Tokenised examples as the blob that workers read. */
#ifndef DROVER_CLIENT_EXAMPLES_BLOB_H
#define DROVER_CLIENT_EXAMPLES_BLOB_H

#include "client/prepare/preparer.h"

/* Reads only the counts, `tokens`, `lengths`, and `flags`, `labels` and the labelling's `targets`, which may
 * be NULL. */
drover_status preparer_add_examples(preparer *p, const examples *set, Drover__Blob **blob, drover_error *err);

#endif
