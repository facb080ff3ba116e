/* The ops that models are made of. engine/tensor/tensor.h has the rules of memory and errors.
 *
 * No op changes its inputs, and a row of a result never depends on which other rows share the call.
 * A parameter that has a gradient gets its share of it from the backward pass. Structs of arguments are
 * copied, but every parameter and array that they or the arguments point to must stay as
 * it is until ops_backward has run: step_alloc gives such memory. Results are 16-bit where the inputs
 * are, which starts at the embedding of a pure precision.
 */
#ifndef DROVER_ENGINE_OPS_OPS_H
#define DROVER_ENGINE_OPS_OPS_H

#include "engine/tensor/parameter.h"
#include "engine/tensor/tensor.h"

/* ---- Rows ---- */

/* [count, width]: the table's rows `ids`, which must be in range. */
tensor *ops_embedding(drover_context *ctx, const parameter *table, const int32_t *ids, size_t count);

/* Rows of `x`, in any order and with repeats. */
tensor *ops_select_rows(drover_context *ctx, tensor *x, const uint32_t *rows, size_t count);

/* ---- Element by element ---- */

typedef enum {
    OPS_IDENTITY,
    OPS_GELU_TANH,
    OPS_GELU_ERF,
    OPS_SILU,
    OPS_TANH,
    OPS_RELU,
    OPS_SIGMOID
} ops_activation;

/* activation(gate) * up. With OPS_IDENTITY, the plain product. */
tensor *ops_gate(drover_context *ctx, tensor *gate, tensor *up, ops_activation activation);
tensor *ops_add(drover_context *ctx, tensor *a, tensor *b);
tensor *ops_scale(drover_context *ctx, tensor *x, float factor);
tensor *ops_cast(drover_context *ctx, tensor *x, drover_dtype dtype);

/* Whether an element is dropped is a function of its row's key, the site and its column. */
typedef struct {
    float rate;               /* in [0, 1); off at 0, and whenever the step does not record */
    const uint64_t *row_keys; /* one a row: a hash of seed, stage, step, example and position */
    uint64_t site;            /* tells this use of dropout from the model's others */
} ops_dropout_args;

tensor *ops_dropout(drover_context *ctx, tensor *x, const ops_dropout_args *dropout);

/* ---- Linear layers ---- */

/* Adds scale * B A dropout(x), for A [rank, in] and B [out, rank]. Absent if A has no rows. */
typedef struct {
    parameter a, b;
    float scale, dropout;
} ops_lora;

/* W x + frozen(x) + trainable(x) + bias. All but `weight` may be zero. */
typedef struct {
    const parameter *weight, *bias;
    ops_lora frozen, trainable;
    uint64_t site; /* of the branches' dropout */
} linear_layer;

/* activation(layer(x)) + residual. All but `layer` may be zero. */
typedef struct {
    const linear_layer *layer;
    const uint64_t *row_keys; /* for the branches' dropout */
    ops_activation activation;
    tensor *residual;
} ops_linear_args;

tensor *ops_linear(drover_context *ctx, tensor *x, const ops_linear_args *args);
/* The same of several layers, none a patch, whose products the threads share as one. */
enum { OPS_MAX_LINEARS = 3 };
void ops_linears(drover_context *ctx, tensor *x, const ops_linear_args *args, size_t count, tensor **y);
/* The same of W x + bias alone. `bias` may be NULL. */
tensor *ops_dense(drover_context *ctx, tensor *x, const parameter *weight, const parameter *bias);
/* What ops_linear does if the weight is a patch. Such a layer has nothing but its weight. */
tensor *ops_patched_linear(drover_context *ctx, tensor *x, const parameter *patch);

/* ---- Normalisation ---- */

/* gain * (x - mean) / sqrt(variance + epsilon) + bias, over each run of as many columns as the gain has: the
 * whole row, or one attention head. Without a gain there is no norm; `bias` may be NULL. */
typedef struct {
    const parameter *gain, *bias;
    float epsilon;
    bool centre;   /* LayerNorm; RMSNorm takes the mean to be 0 */
    bool from_one; /* Gemma's: the factor is 1 + gain */
} norm_layer;

tensor *ops_norm(drover_context *ctx, tensor *x, const norm_layer *layer);

/* ---- Attention ---- */

/* Pair i of an attention head turns by position * frequencies[i], and is multiplied by `scale`. */
typedef struct {
    uint32_t size; /* the elements of a head that turn, from its first: twice the pairs */
    const float *frequencies;
    float scale;
    /* LongRoPE: every token of a row that is longer than `short_length` takes these instead. Or NULL. */
    const float *long_frequencies;
    uint32_t short_length;
    /* For other programs: what the frequencies were made from. YaRN's two are set if all else is its default.
     */
    double theta, yarn_factor, yarn_length;
} rope_table;

/* [count, size]: the cosines, then the sines. Made once for all layers; ops_select_rows applies to it.
 * `row_lengths` is read only for LongRoPE. */
tensor *ops_rope_angles(drover_context *ctx, const rope_table *table, const uint32_t *positions,
                        const uint32_t *row_lengths, size_t count);
/* Rotates each head of `x`, pairing element i with i + size / 2. */
tensor *ops_rope(drover_context *ctx, tensor *x, tensor *angles, size_t head_size);

/* [x's rows, heads * table's rows], in fp32: for each head, its part of x times its part of each row of
 * `table`. */
tensor *ops_head_products(drover_context *ctx, tensor *x, tensor *table, size_t heads);

typedef struct {
    uint32_t first, count;
} ops_span;

/* Some consecutive rows of q, and the rows of k and v that they see: the spans in turn hold the keys
 * of positions 0, 1, 2 and so on. A shared prefix is a span that several sequences list. */
typedef struct {
    ops_span queries; /* may be empty */
    const ops_span *keys;
    size_t key_span_count;
} ops_sequence;

/* One layer's keys and values in fp32, stored as attention's products read them. It is the step's memory, and
 * NULL fails the step. Spans that start at a multiple of KERNEL_PANEL rows are read fastest. */
typedef struct ops_cache ops_cache;
ops_cache *ops_new_cache(drover_context *ctx, size_t kv_heads, size_t head_size, size_t rows);

typedef struct {
    size_t heads, kv_heads;        /* q is [., heads * head_size]; k and v are [., kv_heads * head_size] */
    float scale;                   /* of the scores: usually 1 / sqrt(head_size) */
    const ops_sequence *sequences; /* each row of q is in exactly one */
    size_t sequence_count;
    /* For each row of q, its position, rising within a sequence. It sees no later key unless attention is
     * `bidirectional`. With NULL a query sees all the keys of its sequence. */
    const uint32_t *positions;
    bool bidirectional;
    uint32_t window; /* unless 0, it sees only the keys that are fewer positions away than this */

    /* Relative positions, as DeBERTa's: both are from ops_head_products, with a row for each of q's and of
     * k's. The score of positions i and j gains their entries buckets[i - j] - first_bucket. Keys are one
     * span. */
    tensor *by_query, *by_key;
    const uint32_t *buckets;
    uint32_t first_bucket;

    /* For inference: row i of k and v is first stored at row cache_rows[i] of the cache, and the spans are
     * rows of that. They may run on past the last query's position, into rows that are yet to be stored. */
    const ops_cache *cache;
    const uint32_t *cache_rows;
} ops_attention_args;

tensor *ops_attention(drover_context *ctx, tensor *q, tensor *k, tensor *v, const ops_attention_args *args);

/* ---- Losses and the backward pass ---- */

/* The rows whose logits exist at once: enough to keep the product off the memory bus. That takes more with
 * fp32 values, which each product lays out anew, and whose gradient it reads and writes. */
enum { OPS_LOGIT_ROWS = 96, OPS_UNPACKED_LOGIT_ROWS = 576 };

/* Gives `visit` the rows of ops_linear(x, lm_head) from `first` on, a few at a time, and runs any backward
 * pass that it starts. All that it allocates is then freed. */
typedef void ops_logits_fn(drover_context *ctx, void *user, size_t first, tensor *logits);
void ops_each_logits(drover_context *ctx, tensor *x, const ops_linear_args *lm_head, ops_logits_fn *visit,
                     void *user);

/* Both write each row's negative log-likelihood to `losses`. While recording, they also start the
 * gradient of weight * (the sum of the losses). A negative target leaves its row out, with loss 0. */
void ops_cross_entropy(drover_context *ctx, tensor *logits, const int32_t *targets, float weight,
                       float *losses);
/* The same of ops_linear(x, lm_head), whose logits exist only a few rows at a time. */
void ops_linear_cross_entropy(drover_context *ctx, tensor *x, const ops_linear_args *lm_head,
                              const int32_t *targets, float weight, float *losses);

/* The same, with the gradient of the sum of weights[i] * losses[i]. */
void ops_linear_cross_entropy_by_row(drover_context *ctx, tensor *x, const ops_linear_args *lm_head,
                                     const int32_t *targets, const float *weights, float *losses);

/* Gives each row's weight from the losses of all. */
typedef void ops_weigh_fn(void *user, const float *losses, float *row_weights);
/* The same, where the weights depend on the losses. Nothing else may read `x`. */
void ops_weighed_cross_entropy(drover_context *ctx, tensor *x, const ops_linear_args *lm_head,
                               const int32_t *targets, ops_weigh_fn *weigh, void *user, float *losses);

/* The loss of one output z against its target y, and its derivative by z. */
typedef double ops_element_loss(double z, double y, double *slope);
/* Like those, where row i's loss is the mean of `loss` over its columns, against row rows[i] of `targets`. */
void ops_mean_loss(drover_context *ctx, tensor *outputs, ops_element_loss *loss, const float *targets,
                   const int32_t *rows, float weight, float *losses);

/* part(args, x), of which a step that records keeps only x and the result: the backward pass runs it again.
 * The gradients have the same bytes if nothing else reads x, and the part reads no other tensor that needs a
 * gradient. */
typedef tensor *ops_part_fn(const void *args, tensor *x);
tensor *ops_recompute(drover_context *ctx, tensor *x, ops_part_fn *part, const void *args, size_t size);

/* Runs the tape backwards and empties it. Gradients are added to: zero them first. */
void ops_backward(drover_context *ctx);

/* ---- Plain vectors, outside any step ---- */

void ops_zero(drover_context *ctx, float *values, size_t count);
/* sums += values. */
void ops_accumulate(drover_context *ctx, float *sums, const float *values, size_t count);

/* Not finite if any value is not. */
double ops_sum_squares(const float *values, size_t count);

/* May work in place. */
void ops_log_softmax(const float *logits, size_t count, float *log_probs);

/* The first index of the largest value, or -1 if any is not finite. */
int64_t ops_argmax(const float *values, size_t count);

#endif
