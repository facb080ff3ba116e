/* What a checkpoint is: its tensors, and how one configurable transformer wires them together.
 *
 * A family's file reads its config into a spec (spec_builder.h), and forward.c runs any spec. A spec
 * holds no weights, owns all that it points to and never changes. A NULL part is an absent one.
 */
#ifndef DROVER_ENGINE_MODELS_SPEC_H
#define DROVER_ENGINE_MODELS_SPEC_H

#include <drover/model.h>

#include "common/arena.h"
#include "common/json.h"
#include "engine/formats/weights.h"
#include "engine/ops/ops.h"

enum { SPEC_SHAPE_BYTES = 24 * WEIGHTS_MAX_RANK };

typedef struct {
    const char *name;        /* as transformers names it today */
    const char *stored_name; /* as the checkpoint does */
    uint32_t out, in;        /* a vector has `out` values, and `in` is 0 */
    packed_role role;
    bool conv1d; /* stored as [in, out] */
} spec_tensor;

typedef enum {
    SPEC_IN_LAYER,
    SPEC_LM_HEAD,
    SPEC_POOLER,    /* BERT's: under the classifier, but part of the base */
    SPEC_CLASSIFIER /* of the model's own head */
} spec_place;

/* linears[i] is info.modules[i]. */
typedef struct {
    const spec_tensor *weight, *bias;
    spec_place place;
} spec_linear;

typedef struct {
    const spec_tensor *gain, *bias;
} spec_norm;

typedef struct {
    spec_norm norm;
    const spec_linear *qkv; /* or else the next three */
    const spec_linear *q, *k, *v;
    const spec_linear *out;
    spec_norm q_norm, k_norm; /* over each head */
    uint32_t heads, kv_heads, head_size;
    float scale;
} spec_attention;

typedef struct {
    spec_norm norm;
    const spec_linear *gate, *up, *down;
} spec_mlp;

typedef struct {
    spec_attention self, cross;
    spec_mlp mlp;
} spec_layer;

typedef struct {
    const spec_tensor *tokens, *positions, *types;
    uint32_t position_offset;
    spec_norm embedding_norm;
    spec_layer *layers;
    uint32_t layer_count;
    bool causal;
    spec_norm final_norm;
} spec_stack;

/* A family's classifier is out(activation(dense(x))). A decoder's is `out` alone, without a bias. */
typedef struct {
    const char *dense_name, *out_name;
    ops_activation activation;
    const spec_linear *dense, *out; /* those that the checkpoint holds */
    drover_problem_type problem_type;
} spec_classifier;

typedef struct {
    drover_model_info info; /* first, so that spec_of can go back from it */
    arena memory;

    spec_tensor *tensors;
    size_t tensor_count;
    spec_linear *linears;

    spec_stack body;
    spec_stack encoder; /* what the body's cross-attention reads */
    const spec_linear *lm_head;
    spec_classifier classifier;

    bool norm_first; /* each block normalises its input; otherwise the sum that it leaves */
    bool rms_norm;
    float norm_epsilon;
    ops_activation activation;
    float embedding_scale;                     /* 0: none */
    const float *rope_frequencies;             /* head_size / 2 of them */
    int32_t unnumbered_token;                  /* RoBERTa gives its padding token no position; otherwise -1 */
    int32_t decoder_start_token, pooled_token; /* BART's */

    const char *const *default_targets; /* PEFT's for the family, ending in NULL */
    const char *class_prefix;           /* of the family's classes in transformers: "GPT2" */
} model_spec;

/* `stored` may be NULL. Otherwise it takes the open weights, which the caller closes. */
drover_status spec_read(const drover_files *files, model_spec **spec, weights **stored, drover_error *err);
void spec_free(model_spec *spec);

static inline const model_spec *spec_of(const drover_model_info *info) {
    return (const model_spec *)info;
}

static inline bool spec_is_tied(const model_spec *spec) {
    return spec->lm_head && spec->lm_head->weight == spec->body.tokens;
}

/* The index in info.modules, or -1. */
ptrdiff_t spec_find_module(const model_spec *spec, const char *name);

/* Names `count` labels from an "id2label" object, which may be NULL. NULL if memory runs out. */
const char *const *spec_labels(arena *memory, const json_t *id2label, size_t count);

/* The "problem_type" of an object, which may be NULL, for a head of `count` labels. False if it is unknown.
 */
bool spec_problem_type(const json_t *object, size_t count, drover_problem_type *type);
#define SPEC_BAD_PROBLEM_TYPE                                                                                \
    "problem_type must be single_label_classification, multi_label_classification or regression"

/* Reads one of the small JSON objects beside the weights. An absent file gives NULL unless `required`. */
drover_status spec_read_json(const drover_files *files, const char *name, bool required, json_t **object,
                             drover_error *err);

bool spec_is_float(const weights_tensor *stored);
/* "[768, 2304]". Returns `text`. */
const char *spec_shape_text(const weights_tensor *stored, char text[SPEC_SHAPE_BYTES]);

#endif
