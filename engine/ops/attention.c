/* Attention, a band of queries at a time, so that scores exist only in a thread's cache. The backward pass
 * works them out again.
 *
 * A task lays one head's keys and values out by position, wherever their rows lie. A score is then one
 * chain along the head, and an output one chain along the positions, in which a key that the query cannot
 * see adds zero. So a query's result is the same in a prompt, behind a shared prefix or out of a cache.
 */
#include "engine/ops/tape.h"

#include <assert.h>
#include <math.h>
#include <string.h>

enum { BAND = 4 * KERNEL_TILE_ROWS, MIN_SHARED_TERMS = 1 << 16 };

typedef struct {
    tensor *q, *k, *v;
    ops_attention_args args;
    size_t size, padded_size; /* of a head */
    size_t group;             /* query heads to a key head */
    size_t longest;           /* of the sequences' keys, in whole panels */
    size_t terms;

    const kernel_set *kernels;
    float_rows q_values, k_values, v_values;
    float_rows y;          /* dy in the backward pass */
    float_rows dq, dk, dv; /* each may be absent */
    float_rows by_query, by_key, by_query_grad, by_key_grad;
    size_t task_heads;
    const size_t *runs; /* a task takes sequences [runs[i], runs[i + 1]); with NULL, sequence i */
    size_t run_count;
    float *workspaces;
    size_t workspace_floats;
} attention;

/* One task's memory, and the sequence that it is at. */
typedef struct {
    const attention *op;
    const ops_sequence *sequence;
    size_t length;
    float *key_panels, *key_rows, *value_panels, *value_rows, *scores;
    float *score_grads, *key_grads, *value_grads, *band_copy;
} workspace;

/* Some queries of one head, and the keys that any of them sees. Those start at a whole panel, so that a key
 * has the same lane in every band, and leaving out the ones before it changes no sum. */
typedef struct {
    size_t row, rows, col;
    size_t first_key, keys;
    size_t stride; /* of its scores */
} band;

static size_t sequence_length(const ops_sequence *sequence) {
    size_t length = 0;
    for (size_t i = 0; i < sequence->key_span_count; i++)
        length += sequence->keys[i].count;
    return length;
}

/* A query sees the keys of positions [first_visible, visible_end). */
static size_t first_visible(const workspace *w, size_t row) {
    const ops_attention_args *args = &w->op->args;
    return args->window && args->positions[row] >= args->window ? args->positions[row] + 1 - args->window : 0;
}

static size_t visible_end(const workspace *w, size_t row) {
    const ops_attention_args *args = &w->op->args;
    if (!args->positions || (args->bidirectional && !args->window))
        return w->length;
    assert(args->positions[row] < w->length);
    return kernel_min((size_t)args->positions[row] + (args->bidirectional ? args->window : 1), w->length);
}

static band band_at(const workspace *w, size_t done, size_t head) {
    band b = {.row = w->sequence->queries.first + done,
              .rows = kernel_min(w->sequence->queries.count - done, BAND),
              .col = head * w->op->size};
    b.first_key = first_visible(w, b.row) / KERNEL_PANEL * KERNEL_PANEL;
    b.keys = visible_end(w, b.row + b.rows - 1) - b.first_key;
    b.stride = kernel_round_up(b.keys, KERNEL_PANEL) | KERNEL_PANEL;
    return b;
}

/* ---- Laying keys and values out ---- */

/* Walks the rows of a sequence's positions. */
typedef struct {
    const ops_span *span;
    size_t used;
} key_cursor;

static size_t next_key(key_cursor *cursor) {
    while (cursor->used == cursor->span->count)
        *cursor = (key_cursor){cursor->span + 1, 0};
    return cursor->span->first + cursor->used++;
}

/* Positions become columns. The last panel is filled up with the last position. */
static void gather_panels(const workspace *w, float_rows from, size_t col, float *panels) {
    key_cursor cursor = {w->sequence->keys, 0};
    for (size_t position = 0; position < w->length; position += KERNEL_PANEL) {
        const float *rows[KERNEL_PANEL];
        for (size_t j = 0; j < KERNEL_PANEL; j++)
            rows[j] = position + j < w->length ? float_row(from, next_key(&cursor)) + col : rows[j - 1];
        w->op->kernels->transpose(rows, w->op->size, panels + position * w->op->size);
    }
}

static void copy_padded(const attention *op, const float *from, float *to) {
    if (op->padded_size > op->size)
        memset(to + op->padded_size - KERNEL_PANEL, 0, KERNEL_LINE);
    memcpy(to, from, op->size * sizeof *to);
}

/* A row for each position. A copy pays only if several tiles will read it. */
static float_rows gather_rows(const workspace *w, float_rows from, size_t col, float *copy) {
    const attention *op = w->op;
    bool read_once = w->sequence->queries.count * op->task_heads <= KERNEL_TILE_ROWS;
    if (read_once && w->sequence->key_span_count == 1 && op->size == op->padded_size)
        return (float_rows){float_row(from, w->sequence->keys->first) + col, from.stride};
    key_cursor cursor = {w->sequence->keys, 0};
    for (size_t position = 0; position < w->length; position++)
        copy_padded(op, float_row(from, next_key(&cursor)) + col, copy + position * op->padded_size);
    return (float_rows){copy, op->padded_size};
}

/* ---- A band's products ---- */

/* scores = the band's rows of `from`, times each position's column of `panels`. */
static void band_scores(const workspace *w, band b, float_rows from, const float *panels, float *scores) {
    w->op->kernels->multiply[KERNEL_F32](&(kernel_product){.m = b.rows,
                                                           .n = kernel_round_up(b.keys, KERNEL_PANEL),
                                                           .k = w->op->size,
                                                           .a = float_row(from, b.row) + b.col,
                                                           .a_row = from.stride,
                                                           .a_step = 1,
                                                           .b = panels + b.first_key * w->op->size,
                                                           .b_panel = w->op->size * KERNEL_LINE,
                                                           .b_step = KERNEL_LINE,
                                                           .c = scores,
                                                           .c_row = b.stride});
}

/* Adds the relative terms to the band's scores or, `backward`, the scores' gradients to theirs. */
static void band_relative(const workspace *w, band b, float *scores, float_rows by_query, float_rows by_key,
                          bool backward) {
    const ops_attention_args *args = &w->op->args;
    size_t entries = args->by_query->cols / args->heads, head = b.col / w->op->size * entries;
    for (size_t i = 0; i < b.rows; i++, scores += b.stride) {
        const uint32_t *bucket = args->buckets + args->positions[b.row + i] - b.first_key;
        for (size_t j = 0; j < b.keys; j++) {
            size_t entry = head + *(bucket - j) - args->first_bucket;
            float *of_query = float_row(by_query, b.row + i) + entry;
            float *of_key = float_row(by_key, w->sequence->keys->first + b.first_key + j) + entry;
            if (backward) {
                *of_query += scores[j];
                *of_key += scores[j];
            } else {
                scores[j] += *of_query + *of_key;
            }
        }
    }
}

static void band_weights(const workspace *w, band b) {
    const attention *op = w->op;
    band_scores(w, b, op->q_values, w->key_panels, w->scores);
    if (op->args.by_query)
        band_relative(w, b, w->scores, op->by_query, op->by_key, false);
    for (size_t i = 0; i < b.rows; i++) {
        float *scores = w->scores + i * b.stride;
        size_t visible = visible_end(w, b.row + i) - b.first_key;
        assert(visible <= b.keys);
        for (size_t hidden = first_visible(w, b.row + i) - b.first_key; hidden > 0; hidden--)
            scores[hidden - 1] = -INFINITY;
        op->kernels->softmax(scores, visible, kernel_round_up(b.keys, KERNEL_PANEL), op->args.scale);
    }
}

/* The band's rows of `to` = weights times the positions' `rows`. */
static void band_mix(const workspace *w, band b, const float *weights, float_rows rows, float_rows to,
                     bool accumulate) {
    w->op->kernels->multiply[KERNEL_F32](&(kernel_product){.m = b.rows,
                                                           .n = w->op->size,
                                                           .k = b.keys,
                                                           .a = weights,
                                                           .a_row = b.stride,
                                                           .a_step = 1,
                                                           .b = float_row(rows, b.first_key),
                                                           .b_panel = KERNEL_LINE,
                                                           .b_step = rows.stride * sizeof(float),
                                                           .c = float_row(to, b.row) + b.col,
                                                           .c_row = to.stride,
                                                           .accumulate = accumulate});
}

/* Each position's row of `sums` += its column of weights, times the band's rows of `from`. */
static void band_spread(const workspace *w, band b, const float *weights, float_rows from, float *sums) {
    const attention *op = w->op;
    for (size_t i = 0; i < b.rows; i++)
        copy_padded(op, float_row(from, b.row + i) + b.col, w->band_copy + i * op->padded_size);
    op->kernels->multiply[KERNEL_F32](&(kernel_product){.m = b.keys,
                                                        .n = op->padded_size,
                                                        .k = b.rows,
                                                        .a = weights,
                                                        .a_row = 1,
                                                        .a_step = b.stride,
                                                        .b = w->band_copy,
                                                        .b_panel = KERNEL_LINE,
                                                        .b_step = op->padded_size * sizeof(float),
                                                        .c = sums + b.first_key * op->padded_size,
                                                        .c_row = op->padded_size,
                                                        .accumulate = true});
}

/* ---- Tasks ---- */

static void sequence_forward(const workspace *w, size_t first_head) {
    const attention *op = w->op;
    size_t col = first_head / op->group * op->size;
    gather_panels(w, op->k_values, col, w->key_panels);
    float_rows values = gather_rows(w, op->v_values, col, w->value_rows);
    for (size_t head = first_head; head < first_head + op->task_heads; head++) {
        for (size_t done = 0; done < w->sequence->queries.count; done += BAND) {
            band b = band_at(w, done, head);
            band_weights(w, b);
            band_mix(w, b, w->scores, values, op->y, false);
        }
    }
}

static void scatter_grads(const workspace *w, const float *sums, float_rows grad, size_t col) {
    key_cursor cursor = {w->sequence->keys, 0};
    for (size_t position = 0; grad.data && position < w->length; position++) {
        float *to = float_row(grad, next_key(&cursor)) + col;
        w->op->kernels->add(to, sums + position * w->op->padded_size, to, w->op->size);
    }
}

static void band_backward(const workspace *w, band b, float_rows keys) {
    const attention *op = w->op;
    band_weights(w, b);
    if (op->dv.data)
        band_spread(w, b, w->scores, op->y, w->value_grads);
    band_scores(w, b, op->y, w->value_panels, w->score_grads);
    for (size_t i = 0; i < b.rows; i++)
        op->kernels->softmax_backward(w->scores + i * b.stride, w->score_grads + i * b.stride,
                                      kernel_round_up(b.keys, KERNEL_PANEL), op->args.scale);
    if (op->args.by_query)
        band_relative(w, b, w->score_grads, op->by_query_grad, op->by_key_grad, true);
    if (op->dq.data)
        band_mix(w, b, w->score_grads, keys, op->dq, true);
    if (op->dk.data)
        band_spread(w, b, w->score_grads, op->q_values, w->key_grads);
}

static void sequence_backward(const workspace *w, size_t first_head) {
    const attention *op = w->op;
    size_t col = first_head / op->group * op->size;
    gather_panels(w, op->k_values, col, w->key_panels);
    gather_panels(w, op->v_values, col, w->value_panels);
    float_rows keys = gather_rows(w, op->k_values, col, w->key_rows);
    memset(w->key_grads, 0, w->length * op->padded_size * sizeof(float));
    memset(w->value_grads, 0, w->length * op->padded_size * sizeof(float));
    for (size_t head = first_head; head < first_head + op->task_heads; head++)
        for (size_t done = 0; done < w->sequence->queries.count; done += BAND)
            band_backward(w, band_at(w, done, head), keys);
    scatter_grads(w, w->key_grads, op->dk, col);
    scatter_grads(w, w->value_grads, op->dv, col);
}

static size_t head_floats(const attention *op) {
    return op->longest * op->padded_size;
}

static size_t score_floats(const attention *op) {
    return BAND * (op->longest + KERNEL_PANEL);
}

static void run_task(const attention *op, size_t task, size_t thread, bool backward) {
    workspace w = {.op = op, .key_panels = op->workspaces + thread * op->workspace_floats};
    w.value_rows = w.key_rows = w.key_panels + head_floats(op);
    w.scores = w.key_rows + head_floats(op);
    if (backward) {
        w.score_grads = w.scores + score_floats(op);
        w.value_panels = w.score_grads + score_floats(op);
        w.key_grads = w.value_panels + head_floats(op);
        w.value_grads = w.key_grads + head_floats(op);
        w.band_copy = w.value_grads + head_floats(op);
    }
    size_t head_tasks = op->args.heads / op->task_heads;
    size_t run = task / head_tasks;
    for (size_t i = op->runs ? op->runs[run] : run; i < (op->runs ? op->runs[run + 1] : run + 1); i++) {
        w.sequence = &op->args.sequences[i];
        if (w.sequence->queries.count == 0)
            continue;
        w.length = sequence_length(w.sequence);
        w.length = visible_end(&w, w.sequence->queries.first + w.sequence->queries.count - 1);
        (backward ? sequence_backward : sequence_forward)(&w, task % head_tasks * op->task_heads);
    }
}

static void forward_task(void *user, size_t task, size_t thread) {
    run_task(user, task, thread, false);
}

static void backward_task(void *user, size_t task, size_t thread) {
    run_task(user, task, thread, true);
}

static void run(drover_context *ctx, attention *op, pool_task_fn *task) {
    op->q_values = tensor_input(ctx, op->q);
    op->k_values = tensor_input(ctx, op->k);
    op->v_values = tensor_input(ctx, op->v);
    if (op->args.by_query) {
        op->by_query = tensor_input(ctx, op->args.by_query);
        op->by_key = tensor_input(ctx, op->args.by_key);
    }
    op->workspaces = context_scratch(ctx, ctx->threads, op->workspace_floats * sizeof(float));
    if (context_failed(ctx) || op->q->rows == 0)
        return;
    size_t tasks = op->run_count * (op->args.heads / op->task_heads);
    if (op->terms >= MIN_SHARED_TERMS)
        pool_run(ctx->pool, tasks, task, op);
    else
        for (size_t i = 0; i < tasks; i++)
            task(op, i, 0);
}

/* Cuts the sequences wherever all the keys before lie below all those after, so that no two runs share one.
 */
static void find_runs(drover_context *ctx, attention *op) {
    size_t count = op->args.sequence_count, end = 0;
    size_t *runs = context_scratch(ctx, 2 * count + 1, sizeof *runs);
    if (!runs)
        return;
    size_t *floors = runs + count + 1; /* of each run: the end of the keys before it */
    op->run_count = 0;
    for (size_t s = 0; s < count; s++) {
        const ops_sequence *sequence = &op->args.sequences[s];
        floors[op->run_count] = end;
        runs[op->run_count++] = s;
        for (const ops_span *keys = sequence->keys; keys < sequence->keys + sequence->key_span_count;
             keys++) {
            while (keys->first < floors[op->run_count - 1])
                op->run_count--;
            end = keys->first + keys->count > end ? keys->first + keys->count : end;
        }
    }
    runs[op->run_count] = count;
    op->runs = runs;
}

static void attention_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    attention op = *(const attention *)saved;
    op.y = (float_rows){dy, y->cols};
    op.dq = op.q->needs_grad ? tape_grad(ctx, op.q) : (float_rows){0};
    op.dk = op.k->needs_grad ? tape_grad(ctx, op.k) : (float_rows){0};
    op.dv = op.v->needs_grad ? tape_grad(ctx, op.v) : (float_rows){0};
    if (op.args.by_query) {
        op.by_query_grad = tape_grad(ctx, op.args.by_query);
        op.by_key_grad = tape_grad(ctx, op.args.by_key);
    }
    /* All that adds to one key's gradient must be in one task, and in order. */
    op.task_heads = op.group;
    find_runs(ctx, &op);
    op.workspace_floats = 5 * head_floats(&op) + 2 * score_floats(&op) + BAND * op.padded_size;
    run(ctx, &op, backward_task);
    tape_release(ctx, dy, y->rows, y->cols);
}

static void measure(attention *op) {
    const ops_attention_args *args = &op->args;
    assert(args->kv_heads > 0 && args->heads % args->kv_heads == 0 && args->scale > 0);
    op->size = op->q->cols / args->heads;
    op->padded_size = kernel_round_up(op->size, KERNEL_PANEL);
    op->group = args->heads / args->kv_heads;
    assert(op->q->cols == args->heads * op->size && op->k->cols == args->kv_heads * op->size);
    assert(op->v->cols == op->k->cols && op->v->rows == op->k->rows);
    size_t queries = 0;
    for (const ops_sequence *s = args->sequences; s < args->sequences + args->sequence_count; s++) {
        size_t length = kernel_round_up(sequence_length(s), KERNEL_PANEL);
        assert(s->queries.count == 0 ||
               (length > 0 && (size_t)s->queries.first + s->queries.count <= op->q->rows));
        for (size_t i = 0; i < s->key_span_count; i++)
            assert((size_t)s->keys[i].first + s->keys[i].count <= op->k->rows);
        op->longest = length > op->longest ? length : op->longest;
        op->terms += (s->queries.count + KERNEL_TILE_ROWS) * length * op->q->cols;
        queries += s->queries.count;
    }
    assert(queries == op->q->rows);
}

tensor *ops_attention(drover_context *ctx, tensor *q, tensor *k, tensor *v, const ops_attention_args *args) {
    if (context_failed(ctx))
        return tensor_failed(ctx);
    attention op = {
        .q = q, .k = k, .v = v, .args = *args, .kernels = &ctx->kernels, .run_count = args->sequence_count};
    measure(&op);
    tensor *y = tensor_new(ctx, q->dtype, q->rows, q->cols);
    if (tape_wants(ctx, q) || tape_wants(ctx, k) || tape_wants(ctx, v) || tape_wants(ctx, args->by_query) ||
        tape_wants(ctx, args->by_key))
        tape_record(ctx, y, attention_backward, &op, sizeof op);
    /* A group's heads share the laying out of their keys, unless that would leave threads idle. */
    bool few_tasks = args->sequence_count * args->kv_heads < 2 * (size_t)ctx->threads;
    op.task_heads = few_tasks && q->rows > BAND ? 1 : op.group;
    op.workspace_floats = 2 * head_floats(&op) + score_floats(&op);
    op.y = tensor_output(ctx, y);
    run(ctx, &op, forward_task);
    return tensor_commit(ctx, y, op.y);
}
