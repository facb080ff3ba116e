/* LoRA adapters, read and written as PEFT folders.
 *
 * An adapter is fp32 values in memory: a pair of factors for each module that it targets, and
 * perhaps embeddings of its own and a classification head. It borrows nothing, so it may outlive the model
 * and the description that it was made for. A module's output is base(x) + scale * B A dropout(x).
 */
#ifndef DROVER_ADAPTER_H
#define DROVER_ADAPTER_H

#include <drover/model.h>

#define DROVER_ADAPTER_MAX_RANK 4096

/* The files of a saved adapter. The last is there only with a head. */
#define DROVER_ADAPTER_CARD_FILE "README.md"
#define DROVER_ADAPTER_CONFIG_FILE "adapter_config.json"
#define DROVER_ADAPTER_WEIGHTS_FILE "adapter_model.safetensors"
#define DROVER_ADAPTER_LABELS_FILE "labels.json"

typedef struct drover_adapter drover_adapter;

typedef struct {
    uint32_t rank;
    double alpha;
    double dropout;
    bool rslora; /* scale by alpha / sqrt(rank), not alpha / rank */
    /* As in PEFT, a name matches a whole module name or its end from a dot, and a pattern is a
     * regex over the whole name or "all-linear". With neither, PEFT's default for the family. */
    const char *const *targets;
    size_t target_count;
    const char *target_pattern;
} drover_lora_config;

typedef struct {
    const char *name;
    uint32_t in, out, rank;
    float scale;
    const float *a; /* [rank, in] */
    const float *b; /* [out, rank] */
} drover_adapter_module;

/* ---- Making ---- */

/* A new adapter, which changes nothing until trained: A is drawn from (seed, stage), B is zero.
 * A target that matches no module is an error. Needs no weights, so it also serves to check a
 * config and to list what it matches. */
drover_status drover_adapter_create(const drover_model_info *base, const drover_lora_config *config,
                                    uint64_t seed, uint32_t stage, drover_adapter **adapter,
                                    drover_error *err);

/* The same from the text of PEFT's adapter_config.json, with its patterns, exclusions and layers. */
drover_status drover_adapter_create_json(const drover_model_info *base, const char *config_json,
                                         uint64_t seed, uint32_t stage, drover_adapter **adapter,
                                         drover_error *err);

/* Reads a PEFT folder. Refuses options that we lack, missing and surplus tensors and, unless `base`
 * is NULL, an adapter that was made for another model. */
drover_status drover_adapter_load(const drover_files *files, const drover_model_info *base,
                                  drover_adapter **adapter, drover_error *err);

/* One adapter whose update is the sum of those of `parts`, with the head of the last, if that has
 * one. Ranks are concatenated, so nothing is approximated; of a token's embeddings, the last is kept. */
drover_status drover_adapter_concat(const drover_adapter *const *parts, size_t count,
                                    drover_adapter **adapter, drover_error *err);

/* Writes the files named above into an existing folder, each atomically. `base_name` becomes
 * base_model_name_or_path and may be NULL; the weights file does not depend on it. */
drover_status drover_adapter_save(const drover_adapter *adapter, const char *base_name, const char *folder,
                                  drover_error *err);

void drover_adapter_free(drover_adapter *adapter);

/* ---- Embeddings ----
 *
 * A config's modules_to_save may name the token embeddings and the lm_head, and its trainable_token_indices
 * some of their rows. These take the place of the model's, tied or not as in PEFT. Until a new adapter is
 * first attached as the trainable one it cannot be saved: they then start as those in use. */

/* Makes these tokens' rows train too, in the embeddings and in the lm_head. Tokens past the vocabulary's end
 * lengthen it, and start as the mean row; with those of the frozen adapters they must leave no gap. Only
 * while the adapter is not attached. */
drover_status drover_adapter_add_tokens(drover_adapter *adapter, const drover_model_info *base,
                                        const int32_t *tokens, size_t count, drover_error *err);

typedef struct {
    const char *name; /* of the module; NULL if the adapter has no rows for it */
    uint32_t rows, width;
    bool whole; /* modules_to_save, and not trainable_token_indices */
} drover_adapter_embedding;

/* The token embeddings, or with `output` the lm_head, which has no rows of its own where it is tied to them.
 */
drover_adapter_embedding drover_adapter_get_embedding(const drover_adapter *adapter, bool output);

/* ---- Heads. Change an adapter's head only while it is not attached. ---- */

typedef struct {
    const char *const *labels; /* a name for each logit */
    size_t label_count;        /* from 1 to DROVER_MAX_LABELS; a single-label head needs 2 */
    drover_problem_type problem_type;
    /* Decoders; may be NULL. A token for each label: the head starts as their output embeddings, less their
     * mean, and so as good as the prompt alone. */
    const int32_t *answer_tokens;
} drover_head_config;

/* Gives the adapter a new head that trains, shaped as in transformers' ForSequenceClassification. It starts
 * as a copy of the model's own if that names the same labels, in any order or case, or if both have one
 * logit. Otherwise it is drawn from (seed, stage). */
drover_status drover_adapter_add_head(drover_adapter *adapter, const drover_model *model,
                                      const drover_head_config *config, uint64_t seed, uint32_t stage,
                                      drover_error *err);

/* The values that training changes in such a head. */
uint64_t drover_head_parameters(const drover_model_info *base, size_t label_count);

/* Gives the adapter a new head for entailment, neutral and contradiction. A decoder's is the output
 * embeddings of the three `answer_tokens`, less their mean, and never trains. An encoder ignores
 * the tokens and gets its family's head: a copy of the model's own if that names these labels,
 * otherwise one drawn from (seed, stage). */
drover_status drover_adapter_add_mnli_head(drover_adapter *adapter, const drover_model *model,
                                           const int32_t answer_tokens[3], uint64_t seed, uint32_t stage,
                                           drover_error *err);

/* Replaces the adapter's head with a copy of that of `from`, or with none if `from` is NULL or has
 * none. */
drover_status drover_adapter_set_head(drover_adapter *adapter, const drover_adapter *from, drover_error *err);

/* The values that training changes in a new MNLI head for this model: 0 for a decoder. */
uint64_t drover_mnli_head_parameters(const drover_model_info *base);

/* ---- Reading ---- */

size_t drover_adapter_module_count(const drover_adapter *adapter);
/* In the order of the model's forward pass. The pointers are the adapter's. */
drover_adapter_module drover_adapter_get_module(const drover_adapter *adapter, size_t index);

/* The values that training changes: the factors, the embeddings, and a head that trains. */
uint64_t drover_adapter_trainable_parameters(const drover_adapter *adapter);
/* The values that are saved: those, and any head. */
uint64_t drover_adapter_total_parameters(const drover_adapter *adapter);

/* 0 without a head. A three-way head whose folder names no labels has entailment, neutral and
 * contradiction; any other has "LABEL_<index>". */
size_t drover_adapter_label_count(const drover_adapter *adapter);
const char *drover_adapter_label(const drover_adapter *adapter, size_t index);
/* From labels.json. Where that has no problem_type, one logit is a regression's. */
drover_problem_type drover_adapter_problem_type(const drover_adapter *adapter);

/* The base_model_name_or_path that it was loaded with, or NULL. */
const char *drover_adapter_base_name(const drover_adapter *adapter);

/* ---- Using ---- */

/* Replaces whatever was attached; (NULL, 0, NULL) leaves the plain base. The `frozen` adapters are
 * copied, as one concatenated branch. `trainable` may be NULL; it is borrowed until the next call
 * or until the model is closed, and changes to its values take effect at once. The head in use is
 * that of the last adapter given, else the model's own. The model's vocab_size follows the adapters'
 * embeddings. After a failure nothing is attached. */
drover_status drover_model_attach(drover_model *model, const drover_adapter *const *frozen,
                                  size_t frozen_count, drover_adapter *trainable, drover_error *err);

#endif
