/* Rows laid end to end, without padding, for one forward pass.
 *
 * A row may begin with tokens of the row before it. Those are laid out once, and both rows' keys list
 * them. Everything here is the current step's memory; a function that returns false or NULL has failed
 * the step.
 */
#ifndef DROVER_ENGINE_MODELS_BATCH_H
#define DROVER_ENGINE_MODELS_BATCH_H

#include <drover/eval.h>

#include "engine/models/spec.h"

/* About the tokens of one forward pass: enough that reading the weights costs little, and few enough
 * that activations take little memory. Training sums gradients pass by pass, so its bytes depend on this. */
enum { BATCH_PASS_TOKENS = 640 };

typedef struct {
    const drover_example *example;
    uint32_t length; /* of its tokens, those that the answer depends on */
    uint32_t shared; /* how many of those the row before has too; ignored in a batch's first row */
} batch_row;

typedef struct {
    size_t count; /* of tokens */
    int32_t *tokens, *types;
    uint32_t *positions;
    uint32_t *row_lengths;   /* of each token's whole row, which LongRoPE depends on */
    ops_sequence *sequences; /* one a row, whose queries are the tokens that it adds */
    size_t sequence_count;

    /* Training: a key for each token. */
    const uint64_t *dropout_keys;

    /* Inference: a KV cache for each layer, or NULL. The sequences' key spans are rows of these, and
     * token i is stored at cache_rows[i]. */
    ops_cache *const *cache;
    const uint32_t *cache_rows;
    uint32_t cached; /* as batch_lay_out_cached was given it */

    drover_layer_fn *visit_layer;
    void *visit_user;
} model_batch;

/* Tokens whose last hidden state is wanted, and what each should predict. */
typedef struct {
    uint32_t *tokens;
    int32_t *targets;
    size_t count;
} batch_reads;

/* No row may be empty. */
bool batch_lay_out(drover_context *ctx, const batch_row *rows, size_t count, model_batch *batch);

/* The values of one token's key in one layer of a decoder. */
size_t batch_cache_width(const model_spec *spec);
/* A KV cache with room for this many tokens. */
ops_cache **batch_new_cache(drover_context *ctx, const model_spec *spec, size_t tokens);

/* As batch_lay_out, for a pass through `cache`, whose first `cached` rows hold the keys and values of the
 * first row's first tokens. Those are not laid out, and cannot be read; the others are stored after them. */
bool batch_lay_out_cached(drover_context *ctx, const batch_row *rows, size_t count, ops_cache *const *cache,
                          uint32_t cached, model_batch *batch);

/* The row that a sequence's spans give to a position. */
uint32_t batch_key_row(const ops_span *spans, uint32_t position);
/* Copies the spans of a sequence's first `length` positions. Returns how many. */
size_t batch_copy_spans(const ops_span *spans, uint32_t length, ops_span *copy);

/* The index in the batch of a row's token. */
uint32_t batch_token(const model_batch *batch, size_t row, uint32_t position);

static inline bool batch_is_graded(const drover_example *example, uint32_t position) {
    return position > 0 && (!example->graded || example->graded[position]);
}

/* The tokens that the graded ones are predicted from: all before the last of them, or 0 if none is. */
uint32_t batch_graded_length(const drover_example *example);

uint32_t batch_graded_count(const drover_example *example);

/* How many of their first tokens two rows have in common. */
uint32_t batch_common_prefix(const batch_row *a, const batch_row *b);
/* How many of those a decoder computes once for both. */
uint32_t batch_shared(const model_spec *spec, const batch_row *a, const batch_row *b);

/* For qsort: by their tokens, which puts each row beside the one that it shares most with; then by the place
 * of their examples in one array. */
int batch_compare_rows(const void *left, const void *right);

/* The two rows of a pair, as <drover/preference.h> lays it out. */
void batch_split_pair(const drover_example *pair, drover_example halves[2]);

/* For each graded token of each row, in order: the token before it, and itself as the target. */
bool batch_read_graded(drover_context *ctx, const model_batch *batch, const batch_row *rows,
                       batch_reads *reads);

/* For each row: the token that a classifier reads, and the label as the target. */
bool batch_read_pooled(drover_context *ctx, const model_spec *spec, const model_batch *batch,
                       const batch_row *rows, batch_reads *reads);

#endif
