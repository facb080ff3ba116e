/* y = softmax(scale q k') v. A task is one band of one key head.
 *
 * Decoding one reply has only a band for each key head. Where those would leave threads idle, each is cut
 * into parts: its scores by keys, and then its outputs by columns.
 */
#include "engine/ops/attention/band.h"

#include <assert.h>
#include <string.h>

enum { MIN_PART_KEYS = 32 };

typedef struct {
    attention op;
    head_panels values;
    float_rows y;
    size_t parts;
    float *scores; /* with several parts: every band's */
    float *workspaces;
} forward_job;

typedef struct {
    const band *band;
    size_t kv_head, part;
    float *shared_scores;
    float *rows, *scores; /* the thread's own */
} forward_task;

static size_t workspace_floats(const attention *op) {
    return BAND * op->padded_size + op->most_scores;
}

/* A sequence's later bands are longer. They go first, so that short ones fill the gaps at the end. */
static forward_task task_at(const forward_job *job, size_t task, size_t thread) {
    const attention *op = &job->op;
    size_t index = task / job->parts;
    float *workspace = job->workspaces + thread * workspace_floats(op);
    return (forward_task){&op->bands[op->band_count - 1 - index % op->band_count],
                          index / op->band_count,
                          task % job->parts,
                          job->scores ? job->scores + index * op->most_scores : NULL,
                          workspace,
                          workspace + BAND * op->padded_size};
}

/* One of the job's parts of `count`, cut at whole panels. */
static ops_span part_of(const forward_job *job, size_t count, size_t part) {
    size_t panels = (count + KERNEL_PANEL - 1) / KERNEL_PANEL;
    size_t first = panels * part / job->parts * KERNEL_PANEL;
    size_t end = kernel_min(panels * (part + 1) / job->parts * KERNEL_PANEL, count);
    return (ops_span){(uint32_t)first, (uint32_t)(end - first)};
}

static void score(const forward_job *job, const forward_task *t, float *scores) {
    const attention *op = &job->op;
    band_gather(op, t->band, t->kv_head, op->q_values, t->rows);
    band_scores(op, t->band, t->kv_head, t->rows, &op->keys, part_of(job, t->band->keys, t->part), scores);
}

static void score_task(void *user, size_t task, size_t thread) {
    forward_task t = task_at(user, task, thread);
    score(user, &t, t.shared_scores);
}

static void mix_task(void *user, size_t task, size_t thread) {
    const forward_job *job = user;
    const attention *op = &job->op;
    forward_task t = task_at(job, task, thread);
    if (t.shared_scores)
        memcpy(t.scores, t.shared_scores, t.band->queries * t.band->stride * sizeof *t.scores);
    else
        score(job, &t, t.scores);
    band_softmax(op, t.band, t.kv_head, t.scores);
    ops_span columns = part_of(job, op->padded_size, t.part);
    band_mix(op, t.band, t.kv_head, t.scores, &job->values, columns, t.rows, false);
    band_scatter(op, t.band, t.kv_head, t.rows, columns, job->y);
}

/* Every part takes the softmax again, so they are the fewest that keep four fifths of the threads busy. */
static size_t choose_parts(const attention *op, size_t threads) {
    size_t tasks = op->band_count * op->args.kv_heads, parts = 1;
    size_t most =
        kernel_min(op->padded_size / KERNEL_PANEL, op->bands[op->band_count - 1].keys / MIN_PART_KEYS);
    while (tasks < 2 * threads && 2 * parts <= most &&
           5 * tasks * parts < 4 * kernel_round_up(tasks * parts, threads))
        parts *= 2;
    return parts;
}

static void store_keys(drover_context *ctx, forward_job *job) {
    attention *op = &job->op;
    const ops_cache *cache = op->args.cache;
    size_t heads = op->args.kv_heads, rows = op->k->rows;
    op->keys = cache ? cache->keys : panels_new(ctx, context_scratch, PANELS_ACROSS, heads, op->size, rows);
    job->values =
        cache ? cache->values : panels_new(ctx, context_scratch, PANELS_ALONG, heads, op->size, rows);
    assert(op->keys.heads == heads && op->keys.size == op->size);
    panel_source sources[] = {{tensor_input(ctx, op->k), &op->keys},
                              {tensor_input(ctx, op->v), &job->values}};
    panels_store(ctx, sources, ARRAY_COUNT(sources), cache ? op->args.cache_rows : NULL, rows);
}

static void attend(drover_context *ctx, forward_job *job) {
    attention *op = &job->op;
    size_t tasks = op->band_count * op->args.kv_heads;
    attention_read_inputs(ctx, op);
    job->parts = choose_parts(op, ctx->threads);
    job->workspaces = context_scratch(ctx, ctx->threads, workspace_floats(op) * sizeof(float));
    if (job->parts > 1)
        job->scores = context_scratch(ctx, tasks, op->most_scores * sizeof(float));
    if (context_failed(ctx))
        return;
    if (job->parts > 1)
        attention_run(ctx, op, tasks * job->parts, score_task, job);
    attention_run(ctx, op, tasks * job->parts, mix_task, job);
}

tensor *ops_attention(drover_context *ctx, tensor *q, tensor *k, tensor *v, const ops_attention_args *args) {
    forward_job job = {.op = {q, k, v, .args = *args}};
    if (context_failed(ctx) || !attention_plan(ctx, &job.op))
        return tensor_failed(ctx);
    tensor *y = tensor_new(ctx, q->dtype, q->rows, q->cols);
    if (tape_wants(ctx, q) || tape_wants(ctx, k) || tape_wants(ctx, v) || tape_wants(ctx, args->by_query) ||
        tape_wants(ctx, args->by_key)) {
        assert(!args->cache);
        tape_record(ctx, y, attention_backward, &job.op, sizeof job.op);
    }
    job.y = tensor_output(ctx, y);
    store_keys(ctx, &job);
    if (q->rows > 0)
        attend(ctx, &job);
    return tensor_commit(ctx, y, job.y);
}
