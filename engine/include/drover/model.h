/* Transformer models, read from the files that transformers writes.
 *
 * A description (drover_model_info) costs only the config and the weight files' headers. A model
 * holds the frozen weights in one precision and never changes them; adapters come and go on top of
 * it (<drover/adapter.h>). A model borrows its context, which must outlive it, and serves one call
 * at a time. It keeps no file open and no pointer into the drover_files that it was read from.
 */
#ifndef DROVER_MODEL_H
#define DROVER_MODEL_H

#include <drover/context.h>
#include <drover/error.h>
#include <drover/files.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DROVER_MAX_LABELS 65536

typedef struct drover_model drover_model;

typedef enum {
    DROVER_MODEL_DECODER,        /* generates, trains, classifies by head or by prompt */
    DROVER_MODEL_ENCODER,        /* classifies and trains with a head */
    DROVER_MODEL_ENCODER_DECODER /* classifies with a head; does not train */
} drover_model_kind;

/* What a classifier's logits mean: transformers' problem_type. */
typedef enum {
    DROVER_PROBLEM_SINGLE_LABEL, /* their softmax gives each label's probability */
    DROVER_PROBLEM_MULTI_LABEL,  /* each one's sigmoid does */
    DROVER_PROBLEM_REGRESSION    /* they are the scores themselves */
} drover_problem_type;

/* As config.json spells it: "single_label_classification", "multi_label_classification", "regression". */
const char *drover_problem_type_name(drover_problem_type type);

/* A linear layer that an adapter can target. */
typedef struct {
    const char *name; /* as PEFT sees it: "transformer.h.0.attn.c_attn" */
    uint32_t in, out;
    int32_t layer; /* -1 outside the layers: "lm_head", BERT's pooler */
} drover_module_info;

typedef struct {
    const char *family; /* the config's model_type: "gpt2", "llama", "roberta", ... */
    drover_model_kind kind;
    uint32_t layers; /* encoder's and decoder's together */
    uint32_t hidden_size;
    uint32_t vocab_size;
    uint32_t max_positions; /* the most tokens in one row */
    uint64_t parameters;    /* a tied matrix counts once */
    drover_dtype stored_dtype;

    const drover_module_info *modules;
    size_t module_count;

    /* The model's own classifier; label_count is 0 where the weights hold none. A label that the
     * config does not name is "LABEL_<index>". */
    const char *const *labels;
    size_t label_count;

    /* From generation_config.json, else config.json. The tokenizer's EOS may be another token. */
    const int32_t *stop_tokens;
    size_t stop_token_count;
} drover_model_info;

/* One row of input. Nothing is padded: every token counts. */
typedef struct {
    const int32_t *tokens;
    uint32_t length;
    /* Language modelling: nonzero where that token is predicted from those before it. The first
     * token never is. NULL grades all the others. */
    const uint8_t *graded;
    /* BERT's token types: where the second text of a pair starts, or 0 if there is none. */
    uint32_t second_start;
    /* Training a head: the index of the right logit, or of the row of drover_trainer_set_targets. */
    int32_t label;
    uint64_t id; /* identifies the row to dropout and sampling, whichever batch it is in */
} drover_example;

/* Refuses what drover_model_describe would refuse for config.json's sake. Reads no other file. */
drover_status drover_model_check_config(const drover_files *files, drover_error *err);

/* Describes a model and checks that every tensor it needs is there, whole and rightly shaped. */
drover_status drover_model_describe(const drover_files *files, drover_model_info **info, drover_error *err);
void drover_model_info_free(drover_model_info *info);

/* Of the model's own classifier. Where the config has no problem_type, one logit is a regression's. */
drover_problem_type drover_model_info_problem_type(const drover_model_info *info);

/* The most tokens of a micro-batch whose activations training holds at once. */
uint64_t drover_training_tokens(uint64_t micro_batch_tokens, uint64_t longest_row);

/* An estimate of the peak bytes that the engine needs with `tokens` in flight: drover_training_tokens in
 * training, and otherwise those of the longest row or of all the replies. */
uint64_t drover_model_memory_bytes(const drover_model_info *info, drover_precision precision, uint64_t tokens,
                                   bool training);

/* Counts the other tokens whose output embedding all but equals that of `token`. If there are any,
 * the base never learnt the token, and no adapter on the layers can teach the model to prefer it.
 * Reads that one matrix, in pieces. */
drover_status drover_model_count_twin_tokens(const drover_files *files, int32_t token, size_t *count,
                                             drover_error *err);

drover_status drover_model_open(drover_context *context, const drover_files *files,
                                drover_precision precision, drover_model **model, drover_error *err);
void drover_model_close(drover_model *model);

/* Owned by the model. */
const drover_model_info *drover_model_get_info(const drover_model *model);

/* The logits that a classification gives a row: by the attached head, else the model's, else 0. */
size_t drover_model_label_count(const drover_model *model);

#endif
