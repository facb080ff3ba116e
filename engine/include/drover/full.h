/* Full fine-tuning: a model whose own weights train.
 *
 * Those weights are held in fp32 in every precision, and products round their inputs as the precision says.
 * Train, score and generate with drover_full_model_get's model, as with any other, and attach no adapter to
 * it.
 */
#ifndef DROVER_FULL_H
#define DROVER_FULL_H

#include <drover/adapter.h>

typedef struct drover_full_model drover_full_model;

/* Zero is each field's default. */
typedef struct {
    /* A head to train with the base, made as by drover_adapter_add_head from (seed, stage). With NULL a
     * decoder is a language model, and an encoder keeps its own classifier. */
    const drover_head_config *head;
    uint64_t seed;
    uint32_t stage;
    uint32_t frozen_layers; /* unless 0, the embeddings and this many of the lowest layers do not train */
    /* Tokens that were added to the tokenizer. The vocabulary grows to hold them, each new row starting as
     * the mean of the old ones, and the token embeddings train even beneath frozen layers. */
    const int32_t *added_tokens;
    size_t added_token_count;
} drover_full_config;

/* Any precision but the integer ones. */
drover_status drover_full_model_open(drover_context *context, const drover_files *files,
                                     drover_precision precision, const drover_full_config *config,
                                     drover_full_model **full, drover_error *err);
void drover_full_model_close(drover_full_model *full);

/* Closed with `full`. */
drover_model *drover_full_model_get(drover_full_model *full);

/* Writes model.safetensors, in fp32, and config.json into an existing folder, each atomically. `files` are
 * those that it was opened from. */
drover_status drover_full_model_save(drover_full_model *full, const drover_files *files, const char *folder,
                                     drover_error *err);

/* Refuses what drover_full_model_open would refuse for the sake of the config and the precision, and counts
 * the values that train. Needs no weights, and of a head only its label_count. */
drover_status drover_full_parameters(const drover_model_info *info, drover_precision precision,
                                     const drover_full_config *config, uint64_t *count, drover_error *err);
/* An estimate of the peak bytes of training them, with drover_training_tokens in flight and two
 * drover_partial_sums. Each further one takes 4 bytes a value. */
uint64_t drover_full_memory_bytes(const drover_model_info *info, uint64_t parameters, uint64_t tokens);

#endif
