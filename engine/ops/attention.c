/* Attention, a band of queries at a time, so that scores exist only in a thread's cache. The backward pass
 * works them out again.
 *
 * A task lays one head's keys and values out by position, wherever their rows lie. A score is then one
 * chain along the head, and an output one chain along the positions, in which a key that the query cannot
 * see adds zero. So a query's result is the same in a prompt, behind a shared prefix or out of a cache.
 */
#include "engine/ops/tape.h"

#include <assert.h>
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
    size_t task_heads, task_sequences;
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

/* Some queries of one head, and how many keys the last of them sees. */
typedef struct {
    size_t row, rows, col, keys;
    size_t stride; /* of its scores */
} band;

static size_t sequence_length(const ops_sequence *sequence) {
    size_t length = 0;
    for (size_t i = 0; i < sequence->key_span_count; i++)
        length += sequence->keys[i].count;
    return length;
}

static size_t visible_keys(const workspace *w, size_t row) {
    const uint32_t *positions = w->op->args.positions;
    assert(!positions || positions[row] < w->length);
    return positions ? (size_t)positions[row] + 1 : w->length;
}

static band band_at(const workspace *w, size_t done, size_t head) {
    band b = {.row = w->sequence->queries.first + done,
              .rows = kernel_min(w->sequence->queries.count - done, BAND),
              .col = head * w->op->size};
    b.keys = visible_keys(w, b.row + b.rows - 1);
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
                                                           .b = panels,
                                                           .b_panel = w->op->size * KERNEL_LINE,
                                                           .b_step = KERNEL_LINE,
                                                           .c = scores,
                                                           .c_row = b.stride});
}

static void band_weights(const workspace *w, band b) {
    band_scores(w, b, w->op->q_values, w->key_panels, w->scores);
    for (size_t i = 0; i < b.rows; i++) {
        size_t visible = visible_keys(w, b.row + i);
        assert(visible <= b.keys);
        w->op->kernels->softmax(w->scores + i * b.stride, visible, kernel_round_up(b.keys, KERNEL_PANEL),
                                w->op->args.scale);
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
                                                           .b = rows.data,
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
                                                        .c = sums,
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
    for (size_t i = 0; i < op->task_sequences; i++) {
        w.sequence = &op->args.sequences[task / head_tasks * op->task_sequences + i];
        if (w.sequence->queries.count == 0)
            continue;
        w.length = sequence_length(w.sequence);
        w.length = visible_keys(&w, w.sequence->queries.first + w.sequence->queries.count - 1);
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
    op->workspaces = context_scratch(ctx, ctx->threads, op->workspace_floats * sizeof(float));
    if (context_failed(ctx) || op->q->rows == 0)
        return;
    size_t tasks = op->args.sequence_count / op->task_sequences * (op->args.heads / op->task_heads);
    if (op->terms >= MIN_SHARED_TERMS)
        pool_run(ctx->pool, tasks, task, op);
    else
        for (size_t i = 0; i < tasks; i++)
            task(op, i, 0);
}

/* False only if the spans are in rising order, which proves that no two sequences share a key. */
static bool may_share_keys(const ops_attention_args *args) {
    size_t end = 0;
    for (const ops_sequence *s = args->sequences; s < args->sequences + args->sequence_count; s++) {
        for (size_t i = 0; i < s->key_span_count; i++) {
            if (s->keys[i].first < end)
                return true;
            end = (size_t)s->keys[i].first + s->keys[i].count;
        }
    }
    return false;
}

static void attention_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    attention op = *(const attention *)saved;
    op.y = (float_rows){dy, y->cols};
    op.dq = op.q->needs_grad ? tape_grad(ctx, op.q) : (float_rows){0};
    op.dk = op.k->needs_grad ? tape_grad(ctx, op.k) : (float_rows){0};
    op.dv = op.v->needs_grad ? tape_grad(ctx, op.v) : (float_rows){0};
    /* All that adds to one key's gradient must be in one task, and in order. */
    op.task_heads = op.group;
    op.task_sequences = may_share_keys(&op.args) ? op.args.sequence_count : 1;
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
    attention op = {.q = q, .k = k, .v = v, .args = *args, .kernels = &ctx->kernels, .task_sequences = 1};
    measure(&op);
    tensor *y = tensor_new(ctx, q->dtype, q->rows, q->cols);
    if (tape_wants(ctx, q) || tape_wants(ctx, k) || tape_wants(ctx, v))
        tape_record(ctx, y, attention_backward, &op, sizeof op);
    /* A group's heads share the laying out of their keys, unless that would leave threads idle. */
    bool few_tasks = args->sequence_count * args->kv_heads < 2 * (size_t)ctx->threads;
    op.task_heads = few_tasks && q->rows > BAND ? 1 : op.group;
    op.workspace_floats = 2 * head_floats(&op) + score_floats(&op);
    op.y = tensor_output(ctx, y);
    run(ctx, &op, forward_task);
    return tensor_commit(ctx, y, op.y);
}
