/* What the names in `targets` stand for: a model, perhaps an adapter, and a way to score. */
#ifndef DROVER_CLIENT_PREPARE_EVALUATION_OLD_TARGETS_H
#define DROVER_CLIENT_PREPARE_EVALUATION_OLD_TARGETS_H

#include "client/prepare/preparer.h"

typedef struct {
    Drover__ValidationTarget *message; /* Whole, but for its inputs and memory. */
    const prepared_model *model;
    const char *template_text; /* A decoder's prompt; NULL for the harness's. */
} validation_target;

/* `*targets` has one for each in the config, in p->memory. */
drover_status validation_targets_resolve(preparer *p, validation_target **targets, drover_error *err);

#endif
