/* A loaded model: a spec whose parameters have values in one precision, and the adapters that are attached.
 */
#ifndef DROVER_ENGINE_MODELS_MODEL_H
#define DROVER_ENGINE_MODELS_MODEL_H

#include <drover/team.h>

#include "engine/models/spec.h"

/* A part of the classifier that an adapter replaces. Absent if the layer has no weight. */
typedef struct {
    parameter weight, bias;
    linear_layer layer;
} model_head_part;

struct drover_model {
    drover_context *ctx;
    model_spec *spec; /* its linear layers hold the adapters' branches */
    drover_precision precision;
    struct team *team; /* of which this process is the captain; or NULL */

    /* Those in use: the spec's, or what the adapters put over them. */
    const parameter *tokens;
    const linear_layer *lm_head;
    parameter frozen_embeddings[2], trainable_embeddings[2]; /* for the tokens, and for the lm_head */
    linear_layer patched_lm_head;

    model_head_part head_dense, head_out;
    float *frozen_values;  /* owned: what the frozen branches, embeddings and head point into */
    arena frozen_memory;   /* likewise their ids */
    parameter_set adapter; /* of the trainable adapter, whose values are borrowed */
    parameter_set base;    /* of the model's own, in full fine-tuning; owns its values */
};

/* Leaves the plain base. */
void model_detach(drover_model *model);

/* drover_model_open in two steps. Between them, parameters that are given room for fp32 values are read into
 * it, and not packed; rows that the checkpoint lacks get the mean of the others. The caller closes `stored`,
 * and the model too, even after a failure. */
drover_status model_create(drover_context *ctx, const drover_files *files, drover_precision precision,
                           const drover_team *link, drover_model **model, weights **stored,
                           drover_error *err);
/* In a team, cuts the matrices that have no values yet. Call it before they are given any room. */
drover_status model_cut(const drover_model *model, drover_error *err);
drover_status model_load(const drover_model *model, const weights *stored, drover_error *err);

/* Each says what the model lacks for the work, or what is wrong with a row. */
drover_status model_check_lm_head(const drover_model *model, drover_error *err);
drover_status model_check_classifier(const drover_model *model, drover_error *err);
drover_status model_check_tokens(const drover_model *model, const int32_t *tokens, size_t count,
                                 drover_error *err);
drover_status model_check_rows(const drover_model *model, const drover_example *rows, size_t count,
                               drover_error *err);
/* Of examples that are two rows each, as in <drover/preference.h>. */
drover_status model_check_pairs(const drover_model *model, const drover_example *pairs, size_t count,
                                drover_error *err);

#endif
