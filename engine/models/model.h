/* A loaded model: a spec, its weights in one precision, and the adapters that are attached. */
#ifndef DROVER_ENGINE_MODELS_MODEL_H
#define DROVER_ENGINE_MODELS_MODEL_H

#include "engine/models/spec.h"

typedef struct {
    packed *matrix;
    float *vector;
} model_tensor;

typedef struct {
    ops_lora frozen, trainable; /* without gradients or dropout keys, which each pass adds */
} model_branches;

/* A part of the classifier that an adapter replaces. Absent if `weight` is NULL. */
typedef struct {
    const float *weight, *bias;
    uint32_t out;
} model_dense;

typedef struct {
    model_branches *branches; /* one for each linear layer */
    model_dense head_dense, head_out;
    float *frozen_values; /* owned: what the frozen branches, and perhaps the head, point into */

    struct drover_adapter *trainable; /* borrowed */
    const float *trainable_values;    /* a gradient has the same layout as these */
    bool head_trains;
} model_adapters;

struct drover_model {
    drover_context *ctx;
    model_spec *spec;
    drover_precision precision;
    model_tensor *tensors; /* in the spec's order */
    model_adapters adapters;
};

static inline const packed *model_matrix(const drover_model *model, const spec_tensor *part) {
    return model->tensors[part - model->spec->tensors].matrix;
}

/* NULL for NULL. */
static inline const float *model_vector(const drover_model *model, const spec_tensor *part) {
    return part ? model->tensors[part - model->spec->tensors].vector : NULL;
}

/* Leaves the plain base. */
void model_detach(drover_model *model);

/* Each says what the model lacks for the work, or what is wrong with a row. */
drover_status model_check_lm_head(const drover_model *model, drover_error *err);
drover_status model_check_classifier(const drover_model *model, drover_error *err);
drover_status model_check_tokens(const drover_model *model, const int32_t *tokens, size_t count,
                                 drover_error *err);
drover_status model_check_rows(const drover_model *model, const drover_example *rows, size_t count,
                               drover_error *err);

#endif
