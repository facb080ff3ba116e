#include "engine/ops/attention/panels.h"

#include <assert.h>
#include <string.h>

head_panels panels_new(drover_context *ctx, void *allocate(drover_context *, size_t, size_t),
                       panel_order order, size_t heads, size_t size, size_t rows) {
    head_panels p = {order, heads, size, kernel_round_up(rows, KERNEL_PANEL), NULL};
    /* The spare row also lets a product that starts within a panel read whole lines. */
    p.data = allocate(ctx, p.rows + 1, heads * kernel_round_up(size, KERNEL_PANEL) * sizeof(float));
    return p;
}

ops_cache *ops_new_cache(drover_context *ctx, size_t kv_heads, size_t head_size, size_t rows) {
    ops_cache *cache = step_alloc(ctx, 1, sizeof *cache);
    if (cache)
        *cache = (ops_cache){panels_new(ctx, step_alloc, PANELS_ACROSS, kv_heads, head_size, rows),
                             panels_new(ctx, step_alloc, PANELS_ALONG, kv_heads, head_size, rows)};
    return cache;
}

typedef struct {
    const kernel_set *kernels;
    const panel_source *sources;
    size_t source_count;
    const uint32_t *rows;
    size_t count, groups; /* of rows, and of KERNEL_PANEL rows */
} store_job;

static size_t row_of(const store_job *job, size_t i) {
    return job->rows ? job->rows[i] : i;
}

/* Whether the rows from i on, short of `end`, make up one panel. The last panel of a whole tensor does, and
 * is filled up with its last row. */
static bool starts_panel(const store_job *job, size_t i, size_t end) {
    if (!job->rows)
        return true;
    bool whole = job->rows[i] % KERNEL_PANEL == 0 && i + KERNEL_PANEL <= end;
    for (size_t j = 1; whole && j < KERNEL_PANEL; j++)
        whole = job->rows[i + j] == job->rows[i] + j;
    return whole;
}

static void store_across(const store_job *job, const panel_source *s, size_t head, size_t first, size_t end) {
    size_t size = s->to->size;
    for (size_t i = first; i < end;) {
        assert(row_of(job, i) < s->to->rows);
        float *to = panels_at(s->to, head, row_of(job, i));
        if (starts_panel(job, i, end)) {
            const float *from[KERNEL_PANEL];
            for (size_t j = 0; j < KERNEL_PANEL; j++)
                from[j] = float_row(s->from, kernel_min(i + j, end - 1)) + head * size;
            job->kernels->transpose(from, size, to);
            i += KERNEL_PANEL;
        } else {
            const float *from = float_row(s->from, i++) + head * size;
            for (size_t k = 0; k < size; k++)
                to[k * KERNEL_PANEL] = from[k];
        }
    }
}

static void store_along(const store_job *job, const panel_source *s, size_t head, size_t first, size_t end) {
    size_t size = s->to->size, rest = size % KERNEL_PANEL, stride = panels_stride(s->to);
    for (size_t i = first; i < end; i++) {
        assert(row_of(job, i) < s->to->rows);
        const float *from = float_row(s->from, i) + head * size;
        float *to = panels_at(s->to, head, row_of(job, i));
        for (size_t col = 0; col < size - rest; col += KERNEL_PANEL, to += stride)
            memcpy(to, from + col, KERNEL_LINE);
        if (rest)
            memcpy(memset(to, 0, KERNEL_LINE), from + size - rest, rest * sizeof *to);
    }
}

/* An item is one group of rows of one head. */
static void store_items(void *user, size_t first, size_t end) {
    const store_job *job = user;
    for (size_t taken; first < end; first += taken) {
        size_t head = first / job->groups, group = first % job->groups;
        taken = kernel_min(end - first, job->groups - group);
        for (const panel_source *s = job->sources; s < job->sources + job->source_count; s++)
            (s->to->order == PANELS_ACROSS ? store_across : store_along)(
                job, s, head, group * KERNEL_PANEL, kernel_min((group + taken) * KERNEL_PANEL, job->count));
    }
}

void panels_store(drover_context *ctx, const panel_source *sources, size_t source_count, const uint32_t *rows,
                  size_t count) {
    if (context_failed(ctx))
        return;
    store_job job = {&ctx->kernels, sources, source_count,
                     rows,          count,   (count + KERNEL_PANEL - 1) / KERNEL_PANEL};
    context_for(ctx, sources->to->heads * job.groups,
                source_count * kernel_min(count, KERNEL_PANEL) * sources->to->size, store_items, &job);
}
