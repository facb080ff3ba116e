/* Attention, a band of queries at a time, so that scores exist only in the cache. Private to this folder.
 *
 * A score is one chain along the head, and an output one chain along the positions, in which a key that the
 * query cannot see adds zero. So a query's result is the same in any band: in a prompt, behind a shared
 * prefix or out of a KV cache.
 */
#ifndef DROVER_ENGINE_OPS_ATTENTION_BAND_H
#define DROVER_ENGINE_OPS_ATTENTION_BAND_H

#include "engine/ops/attention/panels.h"

enum { BAND = 8 * KERNEL_TILE_ROWS };

/* Up to BAND queries of one sequence that read the same key head: some rows of one head or, if the sequence
 * has few, all its rows of several. Query i is row `row + i % rows` of the group's head `head + i / rows`. */
typedef struct {
    const ops_sequence *sequence;
    size_t row, rows, head, queries;
    /* The positions that any of them sees. They start at a whole panel, so that a key has the same lane in
     * every band, and leaving out the ones before it changes no sum. */
    size_t first_key, keys;
    size_t stride; /* of its scores */
    size_t length; /* the positions that the whole sequence sees */
    bool last;     /* of its sequence */
} band;

typedef struct {
    tensor *q, *k, *v;
    ops_attention_args args;
    const kernel_set *kernels;
    size_t size, padded_size; /* of a head */
    size_t group;             /* query heads to a key head */
    const band *bands;        /* the same for every key head: by sequence, head and row */
    size_t band_count;
    size_t most_scores; /* the floats of any band's */
    size_t terms;       /* about the work of the whole */

    float_rows q_values, by_query, by_key;
    head_panels keys;
} attention;

/* Fills in all but the last group of fields, in the step's memory. False if the step has failed. */
bool attention_plan(drover_context *ctx, attention *op);
/* Those too, but for the keys. */
void attention_read_inputs(drover_context *ctx, attention *op);
/* pool_run, if the op is large enough for that to pay. */
void attention_run(drover_context *ctx, const attention *op, size_t tasks, pool_task_fn *run, void *user);

tape_backward_fn attention_backward;

/* Between the band's part of a tensor like q, and dense rows of padded_size. */
void band_gather(const attention *op, const band *b, size_t kv_head, float_rows from, float *rows);
void band_scatter(const attention *op, const band *b, size_t kv_head, const float *rows, ops_span columns,
                  float_rows to);

/* scores[queries, keys] = `rows` times each key's column of `across`, for some of the band's keys. */
void band_scores(const attention *op, const band *b, size_t kv_head, const float *rows,
                 const head_panels *across, ops_span keys, float *scores);
/* Turns the band's scores into its weights. */
void band_softmax(const attention *op, const band *b, size_t kv_head, float *scores);
/* Some columns of `rows` = or += weights[queries, keys] times the keys' rows of `along`. */
void band_mix(const attention *op, const band *b, size_t kv_head, const float *weights,
              const head_panels *along, ops_span columns, float *rows, bool accumulate);

/* Relative positions: the column of by_query and of by_key for query i and the band's key j. */
static inline size_t band_entry(const attention *op, const band *b, size_t kv_head, size_t i, size_t j) {
    const ops_attention_args *args = &op->args;
    size_t head = kv_head * op->group + b->head + i / b->rows;
    uint32_t bucket = *(args->buckets + args->positions[b->row + i % b->rows] - b->first_key - j);
    return head * (args->by_query->cols / args->heads) + bucket - args->first_bucket;
}

#endif
