/* What the names in `targets` stand for: a model, perhaps an adapter, its tokenizer and its classifier. */
#ifndef DROVER_CLIENT_PREPARE_EVALUATION_TARGETS_H
#define DROVER_CLIENT_PREPARE_EVALUATION_TARGETS_H

#include "client/prepare/preparer.h"

typedef struct {
    uint32_t index;   /* Among the spec's targets. */
    const char *name; /* The shortest end of its path that no other target has. */
    const config_model *listed;
    const prepared_model *model;
    const prepared_model *adapter; /* NULL unless it is an adapter's folder. */
    const config_stage *stage;     /* NULL unless it is a stage. */
    const model_usage *usage;      /* Its tokenizer is never NULL. */
} evaluation_target;

/* Resolves "base", stages, adapters and models, and adds them to the spec, in this order. Each of `listed` is
 * the address of a field or list item of p->config. `*targets` has one for each, in p->memory; two that name
 * the same thing have the same index. */
drover_status evaluation_targets_resolve(preparer *p, const config_model *const *listed, size_t count,
                                         evaluation_target **targets, drover_error *err);

#endif
