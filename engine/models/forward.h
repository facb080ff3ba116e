/* The forward pass of every family, and its two kinds of head. Errors stay in the context's step. */
#ifndef DROVER_ENGINE_MODELS_FORWARD_H
#define DROVER_ENGINE_MODELS_FORWARD_H

#include "engine/models/batch.h"
#include "engine/models/model.h"

/* The last hidden states of the tokens that are read, of which there is at least one. They may repeat
 * and come in any order. The last layer computes nothing else but keys and values. */
tensor *forward_states(const drover_model *model, const model_batch *batch, const batch_reads *reads);

/* The lm_head, for ops_linear or ops_linear_cross_entropy on those states. */
ops_linear_args forward_lm_head(const drover_model *model, const model_batch *batch,
                                const batch_reads *reads);

/* [reads, count]: the logits of a few tokens, from only their rows of the lm_head. For inference. */
tensor *forward_chosen_logits(const drover_model *model, const model_batch *batch, const batch_reads *reads,
                              const int32_t *tokens, size_t count);

/* [reads, labels], by the classifier in use. */
tensor *forward_class_logits(const drover_model *model, const model_batch *batch, const batch_reads *reads);

#endif
