#ifndef DROVER_CLIENT_PREPARE_SEARCH_H
#define DROVER_CLIENT_PREPARE_SEARCH_H

#include "client/prepare/preparer.h"

/* Sets the `search` of a submission whose variants are ready. `preview` is NULL but under --dry-run. */
drover_status prepare_search(const config_set *configs, Drover__Submission *submission, arena *memory,
                             buffer *preview, drover_error *err);

#endif
