/* An adapter's own rows for the token embeddings and the lm_head: PEFT's modules_to_save, which are whole
 * modules, and its trainable_token_indices. */
#ifndef DROVER_ENGINE_LORA_EMBEDDINGS_EMBEDDINGS_H
#define DROVER_ENGINE_LORA_EMBEDDINGS_EMBEDDINGS_H

#include "engine/lora/adapter.h"
#include "engine/lora/config.h"

#define EMBEDDINGS_ROWS_TENSOR "token_adapter.trainable_tokens_delta"
/* PEFT refuses a classifier whose config names the lm_head, so there those ids are kept in this tensor. */
#define EMBEDDINGS_IDS_TENSOR "token_adapter.token_indices"

#define EMBEDDINGS_UNTIED                                                                                    \
    "an earlier adapter has untied lm_head from the embeddings, and this one ties them; name both in "       \
    "modules_to_save, without ensure_weight_tying"

/* ---- Rows (rows.c) ---- */

static inline size_t embedding_token(const adapter_embedding *embedding, size_t row) {
    return embedding->ids ? (size_t)embedding->ids[row] : row;
}

/* The vocabulary that results from putting these rows over one of `size` tokens. */
size_t embedding_height(const adapter_embedding *embedding, size_t size);
/* Refuses rows that lengthen such a vocabulary and leave a gap in it. */
drover_status embedding_check_gaps(const adapter_embedding *embedding, size_t size, drover_error *err);

/* Notes what the adapter needs to know of its base. */
void embeddings_set_base(drover_adapter *adapter, const model_spec *spec);
/* The name of the model's module, in the adapter's memory. NULL if it has none. */
const char *embeddings_module(drover_adapter *adapter, const model_spec *spec, size_t which);

/* Adds rows, unset, to those that the adapter has: for `ids` in any order, or with NULL for all the tokens
 * below `count`, as a whole module. */
drover_status embeddings_add(drover_adapter *adapter, size_t which, const char *name, const int32_t *ids,
                             size_t count, drover_error *err);
/* Where to write the value of a token that has a row. It then counts as set. */
float *embeddings_claim(drover_adapter *adapter, size_t which, size_t token);
/* Gives the unset rows those of `table`, or past its end their mean. */
drover_status embeddings_start(drover_adapter *adapter, size_t which, const parameter *table,
                               drover_error *err);
drover_status embeddings_check_set(const drover_adapter *adapter, drover_error *err);

/* The rows that the module uses, where the model's lm_head is tied or not: ADAPTER_TOKENS or ADAPTER_LM_HEAD.
 */
static inline size_t embeddings_source(const drover_adapter *adapter, size_t which, bool model_tied) {
    return adapter->tied && model_tied ? ADAPTER_TOKENS : which;
}

/* Gives `sum` each token's last row among the parts. */
drover_status embeddings_concat(drover_adapter *sum, const drover_adapter *const *parts, size_t count,
                                drover_error *err);

drover_status embeddings_check_fit(const drover_adapter *adapter, const model_spec *spec, drover_error *err);
/* Factors on the lm_head have no row for an added token, and PEFT does not put both on one module. */
drover_status embeddings_check_lm_head(const drover_adapter *rows, const drover_adapter *factors,
                                       bool model_tied, drover_error *err);

/* ---- As PEFT writes them (peft.c) ---- */

/* Gives a new adapter the rows that its config asks for. */
drover_status embeddings_create(drover_adapter *adapter, const model_spec *spec, const lora_config *config,
                                drover_error *err);
/* Reads those of a folder, and marks their tensors as `used`. `spec` may be NULL. */
drover_status embeddings_load(drover_adapter *adapter, const model_spec *spec, const lora_config *config,
                              const weights *stored, bool *used, drover_error *err);
/* Refuses rows that no config of PEFT's describes. */
drover_status embeddings_check_savable(const drover_adapter *adapter, drover_error *err);
/* Adds their keys to adapter_config.json. Nonzero if memory runs out. */
int embeddings_write_config(const drover_adapter *adapter, json_t *config);

#endif
