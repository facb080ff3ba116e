/* What a family's file uses to turn its config.json into a spec.
 *
 * The builder keeps its first error. From then on reading gives harmless values and adding gives NULL, so
 * a family reads as a list with no checks. Each tensor is found and its shape checked as it is added.
 */
#ifndef DROVER_ENGINE_MODELS_BUILDER_BUILDER_H
#define DROVER_ENGINE_MODELS_BUILDER_BUILDER_H

#include "engine/models/spec.h"

enum { SPEC_MAX_LAYERS = 512, SPEC_MAX_HEADS = 1024, SPEC_MAX_HEAD_SIZE = 1024 };

typedef struct {
    model_spec *spec;
    drover_module_info *modules;
    const json_t *config;
    const weights *stored; /* NULL where only the config is checked: then nothing is added */
    const char *label;
    const char *base_prefix;   /* "transformer.": a checkpoint may leave it out */
    bool conv1d;               /* of the layers' linear weights */
    bool short_sums;           /* of a table, as in parameter */
    norm_layer norm;           /* the kind that is added */
    bool unbiased_norms;       /* though they are LayerNorms */
    bool unbiased_dense;       /* the classifier's first part */
    ops_activation activation; /* of the MLPs */
    uint32_t padding;          /* 1 + the embeddings' padding_idx, or 0 */
    char scope[64];            /* before each name that is added */
    int32_t layer;             /* that is being added, or -1 */
    drover_status status;
    drover_error *err;
} spec_builder;

/* The families, each in its file of families/. */
typedef void spec_family_fn(spec_builder *b);
spec_family_fn spec_gpt2, spec_llama, spec_qwen, spec_mistral, spec_smollm3, spec_phi3, spec_gemma3,
    spec_gpt_neox;
spec_family_fn spec_bert, spec_distilbert, spec_deberta, spec_modernbert, spec_bart;

/* ---- The config (config.c). A key that is absent or null has the value `otherwise`. ---- */

/* Fails the builder with a message about config.json. */
void spec_refuse(spec_builder *b, const char *format, ...) PRINTF_LIKE(2, 3);

/* From 1 to `most`. With `otherwise` 0 the key is required. */
uint32_t spec_size(spec_builder *b, const char *key, uint32_t otherwise, uint32_t most);
/* Above 0. With `otherwise` 0 the key is required. */
json_int_t spec_integer(spec_builder *b, const char *key, json_int_t otherwise);
double spec_positive(spec_builder *b, const json_t *object, const char *key, double otherwise);
bool spec_flag(spec_builder *b, const char *key, bool otherwise);
int32_t spec_token(spec_builder *b, const char *key, int32_t otherwise);
ops_activation spec_activation(spec_builder *b, const char *key, const char *otherwise);
/* The padding_idx of the token embeddings, where transformers gives them one; -1 is none. */
void spec_padding(spec_builder *b, int32_t otherwise);
/* For options that we lack. */
void spec_refuse_flag(spec_builder *b, const char *key);
/* Likewise for any value but null, zero or an empty object. */
void spec_refuse_set(spec_builder *b, const char *key);
bool spec_is_given(const json_t *object, const char *key);

/* sliding_window, where null is 0: none. */
uint32_t spec_window(spec_builder *b, uint32_t otherwise);
/* `window` if layer_types makes this layer slide, and otherwise 0. Without that key, `slides` decides. */
uint32_t spec_layer_window(spec_builder *b, uint32_t layer, bool slides, uint32_t window);

/* The heads of an attention block that is as wide as the hidden state. */
attention_block spec_even_heads(spec_builder *b, const char *key, uint32_t otherwise);
/* With such heads, any other head_dim would change RoPE alone. */
void spec_refuse_head_dim(spec_builder *b, uint32_t head_size);

/* ---- RoPE (rope.c) ---- */

/* Where a family's config keeps it. transformers 4 writes rope_scaling beside keys of the family's own, and 5
 * writes rope_parameters. */
typedef struct {
    const char *theta_key;
    double theta;
    const char *share_key; /* of a head that turns; NULL if the family turns all of it */
    double share;
    const char *layer_type; /* unless NULL, rope_parameters has an object under each type of layer */
    bool unscaled;          /* rope_scaling is not for this type */
    bool phi3;              /* "su" and "yarn" mean LongRoPE, and the original length defaults to 4,096 */
} rope_keys;

rope_table spec_rope(spec_builder *b, uint32_t head_size, rope_keys keys);

/* ---- The tensors (tensors.c) ---- */

/* Makes room for the stack's layers. False once the builder has failed. */
bool spec_begin_stack(spec_builder *b, spec_stack *stack, uint32_t layer_count);
/* Names that follow are in a layer of the last stack begun, under PATH.INDEX; or outside the layers, under
 * PATH. */
void spec_enter_layer(spec_builder *b, const char *path, uint32_t index);
void spec_enter(spec_builder *b, const char *path);

/* Each takes a module's name, without ".weight". */
bool spec_has(spec_builder *b, const char *name);
const parameter *spec_add_table(spec_builder *b, const char *name, uint32_t rows, packed_role role);
const linear_layer *spec_add_linear(spec_builder *b, const char *name, uint32_t in, uint32_t out, bool bias);
norm_layer spec_add_norm(spec_builder *b, const char *name, uint32_t width);

/* A decoder's token embeddings and, after its layers, the output head. Tied ones may be stored under
 * either name; if both are stored and differ, they are not tied. */
const parameter *spec_add_tokens(spec_builder *b, const char *name, bool tied);
void spec_add_lm_head(spec_builder *b, bool tied);

/* Names the family's classifier, and adds the parts of it that the checkpoint holds. */
void spec_add_classifier(spec_builder *b, const char *dense_name, ops_activation activation,
                         const char *out_name);

#endif
