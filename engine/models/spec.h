/* What a checkpoint is: its parameters, and the blocks that they make up.
 *
 * A family's file reads its config into a spec (builder/builder.h), and forward.c runs any spec. A spec owns
 * all that it points to but the parameters' values, which only a model's own spec has. A NULL part is absent.
 */
#ifndef DROVER_ENGINE_MODELS_SPEC_H
#define DROVER_ENGINE_MODELS_SPEC_H

#include <drover/model.h>

#include "common/arena.h"
#include "common/json.h"
#include "engine/formats/weights.h"
#include "engine/layers/transformer.h"

/* Of a vocabulary, or any width: far above a real model's, and low enough that no product of two overflows.
 */
enum { SPEC_MAX_SIZE = 1 << 24 };
enum { SPEC_SHAPE_BYTES = 24 * WEIGHTS_MAX_RANK };

typedef enum {
    SPEC_IN_LAYER,
    SPEC_LM_HEAD,
    SPEC_POOLER,    /* BERT's and ModernBERT's: under the classifier, but part of the base */
    SPEC_CLASSIFIER /* of the model's own head */
} spec_place;

typedef struct {
    const parameter *tokens, *positions, *types;
    uint32_t position_offset;
    norm_layer embedding_norm;
    transformer_layer *layers;
    uint32_t layer_count;
    bool causal;
    norm_layer final_norm;
} spec_stack;

/* DeBERTa's relative positions. */
typedef struct {
    const parameter *table; /* [buckets, hidden] */
    norm_layer norm;
    const uint32_t *buckets; /* of each distance, from 1 - max_positions to max_positions - 1 */
} spec_relative;

/* A family's classifier is out(norm(activation(dense(x)))). A decoder's is `out` alone, without a bias. */
typedef struct {
    const char *dense_name, *out_name;
    ops_activation activation;
    const linear_layer *dense, *out; /* those that the checkpoint holds */
    spec_place dense_place;
    norm_layer norm;
    bool mean;        /* x is the mean of all the tokens, and not one of them */
    bool fixed_dense; /* no adapter can bring its own */
    drover_problem_type problem_type;
} spec_classifier;

typedef struct {
    drover_model_info info; /* first, so that spec_of can go back from it */
    arena memory;

    parameter *parameters; /* named as transformers names them today */
    size_t parameter_count;
    linear_layer *linears; /* these two have one for each of info.modules */
    spec_place *places;

    spec_stack body;
    spec_stack encoder; /* what the body's cross-attention reads */
    layer_fn *layer;
    const linear_layer *lm_head;
    spec_classifier classifier;

    float embedding_scale;         /* 0: none */
    rope_table ropes[LAYER_ROPES]; /* absent if the size is 0 */
    double plain_theta; /* rope_theta, in a family whose config spells RoPE as Llama's does; else 0 */
    spec_relative relative;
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

/* LongRoPE: rows above this many tokens share nothing with the others. Otherwise UINT32_MAX. */
static inline uint32_t spec_short_length(const model_spec *spec) {
    return spec->ropes[LAYER_ROPE].long_frequencies ? spec->ropes[LAYER_ROPE].short_length : UINT32_MAX;
}

/* The memory of one that is frozen, in a precision that has been resolved. */
uint64_t spec_parameter_bytes(const model_spec *spec, const parameter *p, drover_precision precision,
                              bool training);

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
