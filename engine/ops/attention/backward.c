/* With the weights P, which are worked out again, and dS = softmax'(P, dy v'):
 *     dq += dS k,    dk += dS' q,    dv += P' dy.
 *
 * A query's gradient is a chain along the keys, and a key's a chain along its sequence's heads and queries.
 * So the bands are taken in waves that fit the caches, and a wave is cut twice: by band, for P, dS and dq;
 * then by blocks of keys, each of which continues its chains through the wave's bands in order. No sum
 * depends on where the waves or the blocks part.
 */
#include "engine/ops/attention/band.h"

#include <string.h>

enum {
    WAVE_FLOATS = 1 << 18,     /* for each thread */
    MAX_WAVE_FLOATS = 1 << 22, /* for all, unless a band each takes more */
    MIN_BLOCK_KEYS = 2 * KERNEL_TILE_ROWS,
    MAX_BLOCK_KEYS = 8 * KERNEL_TILE_ROWS,
    BLOCKS_PER_THREAD = 4
};

/* What a band leaves for the blocks. */
typedef struct {
    float *queries, *dy;          /* [padded_size / 16][queries][16] */
    float *weights, *score_grads; /* [queries, stride] */
} band_results;

typedef struct {
    size_t offset;   /* the floats of the results of the bands before it */
    size_t low, end; /* bound the rows of k that it adds to */
} band_place;

typedef struct {
    attention op;
    head_panels values, key_rows;
    float_rows dy;
    float_rows dq, dk, dv; /* each may be absent */
    float_rows by_query_grad, by_key_grad;
    band_place *places; /* one more than there are bands */
    /* [kv_heads, k's rows, padded_size]: the chains of the sequence that each head is at. Otherwise zeros. */
    float *key_sums, *value_sums;
    float *workspaces;

    /* The wave. Bands are numbered through all the key heads. */
    size_t first, end;
    float *results;
    size_t low, blocks, block_keys;
} backward_job;

static size_t offset_of(const backward_job *job, size_t index) {
    size_t count = job->op.band_count;
    return index / count * job->places[count].offset + job->places[index % count].offset;
}

static band_results results_of(const backward_job *job, size_t index) {
    const band *b = &job->op.bands[index % job->op.band_count];
    float *start = job->results + (offset_of(job, index) - offset_of(job, job->first));
    size_t rows = b->queries * job->op.padded_size;
    return (band_results){start, start + rows, start + 2 * rows, start + 2 * rows + b->queries * b->stride};
}

/* ---- By band ---- */

/* As band_gather, with a copy in panels for the blocks. */
static void gather(const attention *op, const band *b, size_t kv_head, float_rows from, float *rows,
                   float *panels) {
    band_gather(op, b, kv_head, from, rows);
    for (size_t col = 0; col < op->padded_size; col += KERNEL_PANEL)
        for (size_t i = 0; i < b->queries; i++, panels += KERNEL_PANEL)
            memcpy(panels, rows + i * op->padded_size + col, KERNEL_LINE);
}

static void band_task(void *user, size_t task, size_t thread) {
    const backward_job *job = user;
    const attention *op = &job->op;
    size_t index = job->end - 1 - task, kv_head = index / op->band_count; /* the longer first */
    const band *b = &op->bands[index % op->band_count];
    band_results r = results_of(job, index);
    ops_span keys = {0, (uint32_t)b->keys}, columns = {0, (uint32_t)op->padded_size};
    size_t width = kernel_round_up(b->keys, KERNEL_PANEL);
    float *rows = job->workspaces + thread * BAND * op->padded_size;

    gather(op, b, kv_head, op->q_values, rows, r.queries);
    band_scores(op, b, kv_head, rows, &op->keys, keys, r.weights);
    band_softmax(op, b, kv_head, r.weights);
    gather(op, b, kv_head, job->dy, rows, r.dy);
    band_scores(op, b, kv_head, rows, &job->values, keys, r.score_grads);
    for (size_t i = 0; i < b->queries; i++) {
        float *grads = r.score_grads + i * b->stride;
        memset(grads + b->keys, 0, (width - b->keys) * sizeof *grads);
        op->kernels->softmax_backward(r.weights + i * b->stride, grads, width, op->args.scale);
        for (size_t j = 0; op->args.by_query && j < b->keys; j++)
            float_row(job->by_query_grad, b->row + i % b->rows)[band_entry(op, b, kv_head, i, j)] += grads[j];
    }
    if (job->dq.data) {
        band_gather(op, b, kv_head, job->dq, rows);
        band_mix(op, b, kv_head, r.score_grads, &job->key_rows, columns, rows, true);
        band_scatter(op, b, kv_head, rows, columns, job->dq);
    }
}

/* ---- By block of keys ---- */

/* Consecutive rows of k, and the first one's position in a sequence. */
typedef struct {
    size_t row, position, count;
} key_piece;

static key_piece within_positions(key_piece piece, size_t first, size_t end) {
    size_t from = piece.position > first ? piece.position : first;
    size_t to = kernel_min(piece.position + piece.count, end);
    return (key_piece){piece.row + (from - piece.position), from, to > from ? to - from : 0};
}

static float *sums_at(const backward_job *job, float *sums, size_t kv_head, size_t row) {
    return sums + (kv_head * job->op.k->rows + row) * job->op.padded_size;
}

/* The lines that hold some columns of a band's scores. */
static kernel_prefetch locate(const band *b, const float *first, size_t count) {
    size_t skipped = (uintptr_t)first % KERNEL_LINE;
    return (kernel_prefetch){(const char *)first - skipped, b->queries,
                             kernel_round_up(skipped + count * sizeof *first, KERNEL_LINE),
                             b->stride * sizeof *first};
}

/* Each key's row of sums += its column of a band's scores, times the band's rows. */
static void spread(const backward_job *job, size_t index, key_piece piece) {
    const attention *op = &job->op;
    const band *b = &op->bands[index % op->band_count];
    band_results r = results_of(job, index);
    size_t kv_head = index / op->band_count, column = piece.position - b->first_key;
    kernel_product product = {.m = piece.count,
                              .n = op->padded_size,
                              .k = b->queries,
                              .a_row = 1,
                              .a_step = b->stride,
                              .b_panel = b->queries * KERNEL_LINE,
                              .b_step = KERNEL_LINE,
                              .c_row = op->padded_size,
                              .accumulate = true};
    if (job->dv.data) {
        product.a = r.weights + column;
        product.b = r.dy;
        product.prefetch = locate(b, r.score_grads + column, piece.count);
        product.c = sums_at(job, job->value_sums, kv_head, piece.row);
        op->kernels->multiply[KERNEL_F32](&product);
    }
    if (job->dk.data) {
        product.a = r.score_grads + column;
        product.b = r.queries;
        product.prefetch = (kernel_prefetch){0};
        if (index + 1 < job->end && !b->last)
            product.prefetch = locate(b + 1, results_of(job, index + 1).weights + column, piece.count);
        product.c = sums_at(job, job->key_sums, kv_head, piece.row);
        op->kernels->multiply[KERNEL_F32](&product);
    }
    for (size_t i = 0; op->args.by_key && i < b->queries; i++)
        for (size_t j = 0; j < piece.count; j++)
            float_row(job->by_key_grad, piece.row + j)[band_entry(op, b, kv_head, i, column + j)] +=
                r.score_grads[i * b->stride + column + j];
}

/* Ends a sequence's chains. Where sequences share a key, theirs are added to its gradient in turn. */
static void flush(const backward_job *job, float *sums, size_t kv_head, key_piece piece, float_rows grad) {
    const attention *op = &job->op;
    for (size_t row = piece.row; grad.data && row < piece.row + piece.count; row++) {
        float *from = sums_at(job, sums, kv_head, row), *to = float_row(grad, row) + kv_head * op->size;
        op->kernels->add(to, from, to, op->size);
        memset(from, 0, op->padded_size * sizeof *from);
    }
}

static void add_band(const backward_job *job, size_t index, size_t low, size_t end) {
    const band *b = &job->op.bands[index % job->op.band_count];
    size_t kv_head = index / job->op.band_count, position = 0;
    for (const ops_span *span = b->sequence->keys; position < b->length; position += span++->count) {
        size_t from = span->first > low ? span->first : low, to = kernel_min(span->first + span->count, end);
        if (from >= to)
            continue;
        key_piece piece = {from, position + from - span->first, to - from};
        key_piece seen = within_positions(piece, b->first_key, b->first_key + b->keys);
        if (seen.count > 0)
            spread(job, index, seen);
        if (b->last) {
            flush(job, job->key_sums, kv_head, within_positions(piece, 0, b->length), job->dk);
            flush(job, job->value_sums, kv_head, within_positions(piece, 0, b->length), job->dv);
        }
    }
}

static void block_task(void *user, size_t task, size_t thread) {
    (void)thread;
    const backward_job *job = user;
    size_t count = job->op.band_count, start = (job->first / count + task / job->blocks) * count;
    size_t low = job->low + task % job->blocks * job->block_keys, end = low + job->block_keys;
    for (size_t i = start > job->first ? start : job->first; i < kernel_min(start + count, job->end); i++)
        if (job->places[i - start].low < end && job->places[i - start].end > low)
            add_band(job, i, low, end);
}

/* ---- Waves ---- */

static void place_bands(backward_job *job) {
    const attention *op = &job->op;
    size_t offset = 0;
    for (size_t i = 0; i < op->band_count; i++) {
        const band *b = &op->bands[i];
        band_place place = {offset, SIZE_MAX, 0};
        size_t left = b->last ? b->length : b->first_key + b->keys;
        for (const ops_span *span = b->sequence->keys; left > 0; span++) {
            size_t count = kernel_min(span->count, left);
            place.low = kernel_min(place.low, span->first);
            place.end = span->first + count > place.end ? span->first + count : place.end;
            left -= count;
        }
        job->places[i] = place;
        offset += 2 * b->queries * (op->padded_size + b->stride);
    }
    job->places[op->band_count].offset = offset;
}

/* Takes the bands after the last wave's that fit in `floats`. Returns the tasks that its blocks make. */
static size_t next_wave(backward_job *job, size_t floats, size_t threads) {
    size_t count = job->op.band_count, total = count * job->op.args.kv_heads;
    size_t limit = offset_of(job, job->end) + floats, end = 0;
    job->first = job->end;
    while (job->end < total && offset_of(job, job->end + 1) <= limit)
        job->end++;
    if (job->end < total)
        job->end -= (job->end - job->first) % threads; /* each thread has room for a band */
    job->low = SIZE_MAX;
    for (size_t index = job->first; index < job->end; index++) {
        const band_place *place = &job->places[index % count];
        job->low = kernel_min(job->low, place->low);
        end = place->end > end ? place->end : end;
    }
    size_t heads = (job->end - 1) / count + 1 - job->first / count;
    size_t keys =
        heads * (end - job->low) / (BLOCKS_PER_THREAD * threads) / KERNEL_TILE_ROWS * KERNEL_TILE_ROWS;
    job->block_keys = keys < MIN_BLOCK_KEYS ? MIN_BLOCK_KEYS : kernel_min(keys, MAX_BLOCK_KEYS);
    job->blocks = (end - job->low + job->block_keys - 1) / job->block_keys;
    return heads * job->blocks;
}

static void lay_out_keys(drover_context *ctx, backward_job *job) {
    attention *op = &job->op;
    size_t heads = op->args.kv_heads, rows = op->k->rows;
    op->keys = panels_new(ctx, context_scratch, PANELS_ACROSS, heads, op->size, rows);
    job->key_rows = panels_new(ctx, context_scratch, PANELS_ALONG, heads, op->size, rows);
    job->values = panels_new(ctx, context_scratch, PANELS_ACROSS, heads, op->size, rows);
    float_rows k = tensor_input(ctx, op->k);
    panel_source sources[] = {{k, &op->keys}, {k, &job->key_rows}, {tensor_input(ctx, op->v), &job->values}};
    panels_store(ctx, sources, ARRAY_COUNT(sources), NULL, rows);
}

static void run_waves(drover_context *ctx, backward_job *job) {
    const attention *op = &job->op;
    size_t sums = op->args.kv_heads * op->k->rows * op->padded_size,
           total = op->band_count * op->args.kv_heads;
    job->places = context_scratch(ctx, op->band_count + 1, sizeof *job->places);
    job->key_sums = context_scratch(ctx, 2 * sums, sizeof(float));
    job->workspaces = context_scratch(ctx, ctx->threads, BAND * op->padded_size * sizeof(float));
    if (context_failed(ctx))
        return;
    job->value_sums = job->key_sums + sums;
    ops_zero(ctx, job->key_sums, 2 * sums);
    place_bands(job);
    size_t least = ctx->threads * 2 * (BAND * op->padded_size + op->most_scores);
    size_t floats = kernel_min(ctx->threads * (size_t)WAVE_FLOATS, MAX_WAVE_FLOATS);
    floats = kernel_min(floats > least ? floats : least, offset_of(job, total));
    job->results = context_scratch(ctx, floats, sizeof(float));
    while (job->results && job->end < total) {
        size_t block_tasks = next_wave(job, floats, ctx->threads);
        attention_run(ctx, op, job->end - job->first, band_task, job);
        attention_run(ctx, op, block_tasks, block_task, job);
    }
}

void attention_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    backward_job job = {.op = *(const attention *)saved, .dy = {dy, y->cols}};
    attention *op = &job.op;
    job.dq = op->q->needs_grad ? tape_grad(ctx, op->q) : (float_rows){0};
    job.dk = op->k->needs_grad ? tape_grad(ctx, op->k) : (float_rows){0};
    job.dv = op->v->needs_grad ? tape_grad(ctx, op->v) : (float_rows){0};
    if (op->args.by_query) {
        job.by_query_grad = tape_grad(ctx, op->args.by_query);
        job.by_key_grad = tape_grad(ctx, op->args.by_key);
    }
    if (y->rows > 0) {
        attention_read_inputs(ctx, op);
        lay_out_keys(ctx, &job);
        run_waves(ctx, &job);
    }
    tape_release(ctx, dy, y->rows, y->cols);
}
