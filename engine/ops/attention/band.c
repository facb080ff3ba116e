#include "engine/ops/attention/band.h"

#include <assert.h>
#include <math.h>
#include <string.h>

enum {
    RUN_KEYS = 256, /* stay in the second-level cache while a band's tiles pass, and the next are fetched */
    /* A band also scores keys that only its later queries see, so a full one pays only in a long sequence. */
    SHORT_BAND = BAND / 2,
    LONG_QUERIES = 1024,
    MIN_SHARED_TERMS = 1 << 16
};

/* ---- Planning ---- */

/* A query sees the keys of positions [first_visible, visible_end). */
static size_t first_visible(const ops_attention_args *args, size_t row) {
    return args->window && args->positions[row] >= args->window ? args->positions[row] + 1 - args->window : 0;
}

static size_t visible_end(const ops_attention_args *args, size_t row, size_t length) {
    if (!args->positions || (args->bidirectional && !args->window))
        return length;
    assert(args->positions[row] < length);
    return kernel_min((size_t)args->positions[row] + (args->bidirectional ? args->window : 1), length);
}

static size_t seen_length(const attention *op, const ops_sequence *sequence) {
    size_t length = 0, rows = op->args.cache ? op->args.cache->keys.rows : op->k->rows;
    for (const ops_span *span = sequence->keys; span < sequence->keys + sequence->key_span_count; span++) {
        assert((size_t)span->first + span->count <= rows);
        length += span->count;
    }
    size_t end = (size_t)sequence->queries.first + sequence->queries.count;
    assert(length > 0 && end <= op->q->rows);
    return visible_end(&op->args, end - 1, length);
}

static void plan_sequence(attention *op, const ops_sequence *sequence, band *bands) {
    size_t count = sequence->queries.count, length = seen_length(op, sequence);
    size_t height = count > LONG_QUERIES ? BAND : SHORT_BAND, heads = count < height ? height / count : 1;
    for (size_t head = 0; head < op->group; head += heads) {
        for (size_t done = 0; done < count; done += height) {
            band b = {sequence, sequence->queries.first + done, kernel_min(count - done, height), head,
                      .length = length};
            b.queries = b.rows * kernel_min(op->group - head, heads);
            b.first_key = first_visible(&op->args, b.row) / KERNEL_PANEL * KERNEL_PANEL;
            b.keys = visible_end(&op->args, b.row + b.rows - 1, length) - b.first_key;
            /* An odd number of lines, with room for a last panel that starts anywhere. */
            b.stride = (kernel_round_up(b.keys, KERNEL_PANEL) + KERNEL_PANEL) | KERNEL_PANEL;
            op->most_scores = b.queries * b.stride > op->most_scores ? b.queries * b.stride : op->most_scores;
            op->terms += (b.queries + KERNEL_TILE_ROWS) * b.stride * op->k->cols;
            bands[op->band_count++] = b;
        }
    }
    bands[op->band_count - 1].last = true;
}

bool attention_plan(drover_context *ctx, attention *op) {
    const ops_attention_args *args = &op->args;
    assert(args->kv_heads > 0 && args->heads % args->kv_heads == 0 && args->scale > 0);
    op->kernels = &ctx->kernels;
    op->size = op->q->cols / args->heads;
    op->padded_size = kernel_round_up(op->size, KERNEL_PANEL);
    op->group = args->heads / args->kv_heads;
    assert(op->q->cols == args->heads * op->size && op->k->cols == args->kv_heads * op->size);
    assert(op->v->cols == op->k->cols && op->v->rows == op->k->rows);
    band *bands =
        step_alloc(ctx, op->group * (op->q->rows / SHORT_BAND + args->sequence_count), sizeof *bands);
    if (!bands)
        return false;
    size_t queries = 0;
    for (const ops_sequence *s = args->sequences; s < args->sequences + args->sequence_count; s++) {
        queries += s->queries.count;
        assert(queries <= op->q->rows);
        if (s->queries.count > 0)
            plan_sequence(op, s, bands);
    }
    assert(queries == op->q->rows);
    op->bands = bands;
    return true;
}

void attention_read_inputs(drover_context *ctx, attention *op) {
    op->q_values = tensor_input(ctx, op->q);
    if (op->args.by_query) {
        op->by_query = tensor_input(ctx, op->args.by_query);
        op->by_key = tensor_input(ctx, op->args.by_key);
    }
}

void attention_run(drover_context *ctx, const attention *op, size_t tasks, pool_task_fn *run, void *user) {
    if (op->terms >= MIN_SHARED_TERMS)
        pool_run(ctx->pool, tasks, run, user);
    else
        for (size_t task = 0; task < tasks; task++)
            run(user, task, 0);
}

/* ---- A band's queries ---- */

static float *query_at(const attention *op, const band *b, size_t kv_head, float_rows rows, size_t i) {
    return float_row(rows, b->row + i % b->rows) + (kv_head * op->group + b->head + i / b->rows) * op->size;
}

void band_gather(const attention *op, const band *b, size_t kv_head, float_rows from, float *rows) {
    for (size_t i = 0; i < b->queries; i++, rows += op->padded_size) {
        if (op->padded_size > op->size)
            memset(rows + op->padded_size - KERNEL_PANEL, 0, KERNEL_LINE);
        memcpy(rows, query_at(op, b, kv_head, from, i), op->size * sizeof *rows);
    }
}

void band_scatter(const attention *op, const band *b, size_t kv_head, const float *rows, ops_span columns,
                  float_rows to) {
    size_t count = kernel_min(columns.count, op->size - columns.first);
    for (size_t i = 0; i < b->queries; i++, rows += op->padded_size)
        memcpy(query_at(op, b, kv_head, to, i) + columns.first, rows + columns.first, count * sizeof *rows);
}

/* ---- A band's keys ---- */

/* Walks some positions of a sequence, in runs of consecutive rows. */
typedef struct {
    const ops_span *span;
    size_t skipped; /* of the positions from that span's first */
    size_t left;
} key_cursor;

/* Empty at the end. A run that starts within a panel ends with it. */
static ops_span next_run(key_cursor *cursor) {
    if (cursor->left == 0)
        return (ops_span){0};
    for (; cursor->skipped >= cursor->span->count; cursor->span++)
        cursor->skipped -= cursor->span->count;
    size_t row = cursor->span->first + cursor->skipped;
    size_t count = kernel_min(kernel_min(cursor->span->count - cursor->skipped, cursor->left),
                              row % KERNEL_PANEL ? KERNEL_PANEL - row % KERNEL_PANEL : RUN_KEYS);
    cursor->skipped += count;
    cursor->left -= count;
    return (ops_span){(uint32_t)row, (uint32_t)count};
}

void band_scores(const attention *op, const band *b, size_t kv_head, const float *rows,
                 const head_panels *across, ops_span keys, float *scores) {
    key_cursor cursor = {b->sequence->keys, b->first_key + keys.first, keys.count};
    kernel_product product = {.m = b->queries,
                              .k = op->size,
                              .a = rows,
                              .a_row = op->padded_size,
                              .a_step = 1,
                              .b_panel = panels_stride(across) * sizeof(float),
                              .b_step = KERNEL_LINE,
                              .c_row = b->stride};
    size_t done = keys.first;
    for (ops_span run = next_run(&cursor), next; run.count > 0; done += run.count, run = next) {
        next = next_run(&cursor);
        /* Whole panels are faster, and what follows the band's last key is never read. */
        product.n = done + run.count == b->keys ? kernel_round_up(run.count, KERNEL_PANEL) : run.count;
        product.b = panels_at(across, kv_head, run.first);
        product.c = scores + done;
        product.prefetch =
            (kernel_prefetch){(const char *)panels_at(across, kv_head, next.first), next.count > 0,
                              kernel_round_up(next.count, KERNEL_PANEL) * op->size * sizeof(float), 0};
        op->kernels->multiply[KERNEL_F32](&product);
    }
}

void band_softmax(const attention *op, const band *b, size_t kv_head, float *scores) {
    for (size_t i = 0; i < b->queries; i++, scores += b->stride) {
        size_t row = b->row + i % b->rows;
        for (size_t j = 0; op->args.by_query && j < b->keys; j++) {
            size_t entry = band_entry(op, b, kv_head, i, j);
            scores[j] += float_row(op->by_query, row)[entry] +
                         float_row(op->by_key, b->sequence->keys->first + b->first_key + j)[entry];
        }
        size_t visible = visible_end(&op->args, row, b->length) - b->first_key;
        assert(visible <= b->keys);
        for (size_t hidden = first_visible(&op->args, row) - b->first_key; hidden > 0; hidden--)
            scores[hidden - 1] = -INFINITY;
        op->kernels->softmax(scores, visible, kernel_round_up(b->keys, KERNEL_PANEL), op->args.scale);
    }
}

void band_mix(const attention *op, const band *b, size_t kv_head, const float *weights,
              const head_panels *along, ops_span columns, float *rows, bool accumulate) {
    key_cursor cursor = {b->sequence->keys, b->first_key, b->keys};
    size_t stride = panels_stride(along), skipped = columns.first / KERNEL_PANEL * stride;
    kernel_product product = {.m = b->queries,
                              .n = columns.count,
                              .a_row = b->stride,
                              .a_step = 1,
                              .b_panel = stride * sizeof(float),
                              .b_step = KERNEL_LINE,
                              .c_row = op->padded_size,
                              .accumulate = accumulate};
    product.c = rows + columns.first;
    for (ops_span run = next_run(&cursor), next; run.count > 0; weights += run.count, run = next) {
        next = next_run(&cursor);
        product.k = run.count;
        product.a = weights;
        product.b = panels_at(along, kv_head, run.first) + skipped;
        product.prefetch = (kernel_prefetch){(const char *)(panels_at(along, kv_head, next.first) + skipped),
                                             next.count > 0 ? columns.count / KERNEL_PANEL : 0,
                                             next.count * KERNEL_LINE, product.b_panel};
        op->kernels->multiply[KERNEL_F32](&product);
        product.accumulate = true;
    }
}
