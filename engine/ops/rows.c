/* Ops that move whole rows. */
#include "engine/ops/tape.h"
#include "engine/tensor/team/team.h"

#include <assert.h>
#include <string.h>

typedef struct {
    const parameter *table;
    const int32_t *ids;
    float_rows y;
} embedding_job;

static void embed_rows(void *user, size_t first, size_t end) {
    const embedding_job *job = user;
    for (size_t row = first; row < end; row++)
        parameter_get_row(job->table, (size_t)job->ids[row], float_row(job->y, row));
}

/* The members' rows come in one request each. A patch's are the captain's. */
static void embed_in_team(drover_context *ctx, const embedding_job *job, size_t count) {
    const parameter *base = parameter_base(job->table);
    int32_t *ids = context_scratch(ctx, count, sizeof *ids);
    if (!ids)
        return;
    for (size_t i = 0; i < count; i++) {
        ids[i] = parameter_find_row(job->table, &(size_t){(size_t)job->ids[i]}) == base ? job->ids[i] : -1;
        if (ids[i] < 0)
            embed_rows((void *)job, i, i + 1);
    }
    team_get_rows(base, ids, count, job->y);
    team_fail_step(base->cut->team, ctx);
}

static void train_in_team(drover_context *ctx, const embedding_job *job, size_t count, float_rows dy) {
    int32_t *ids = context_scratch(ctx, count, sizeof *ids);
    for (size_t i = 0; ids && i < count; i++)
        ids[i] = (size_t)job->ids[i] + 1 == job->table->padding ? -1 : job->ids[i];
    team_add_to_rows(ctx, job->table, ids, count, dy);
}

static void embedding_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    const embedding_job *job = saved;
    if (job->table->cut)
        train_in_team(ctx, job, y->rows, (float_rows){dy, y->cols});
    for (size_t i = 0; !job->table->cut && i < y->rows; i++) {
        size_t row = (size_t)job->ids[i];
        if (row + 1 == job->table->padding || parameter_find_row(job->table, &row) != job->table)
            continue;
        float *gradient = job->table->gradient + row * y->cols;
        ctx->kernels.add(gradient, dy + i * y->cols, gradient, y->cols);
    }
    tape_release(ctx, dy, y->rows, y->cols);
}

tensor *ops_embedding(drover_context *ctx, const parameter *table, const int32_t *ids, size_t count) {
    tensor *y = tensor_new(ctx, table->activations, count, table->cols);
    embedding_job job = {table, ids, tensor_output(ctx, y)};
    if (tape_trains(ctx, table))
        tape_record(ctx, y, embedding_backward, &job, sizeof job);
    if (parameter_base(table)->cut)
        embed_in_team(ctx, &job, count);
    else if (!context_failed(ctx))
        context_for(ctx, count, KERNEL_PANEL * table->cols, embed_rows, &job);
    return tensor_commit(ctx, y, job.y);
}

typedef struct {
    tensor *x;
    const uint32_t *rows;
} selection;

static void select_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    const selection *s = saved;
    float_rows dx = tape_grad(ctx, s->x);
    for (size_t i = 0; i < y->rows && !context_failed(ctx); i++)
        ctx->kernels.add(float_row(dx, s->rows[i]), dy + i * y->cols, float_row(dx, s->rows[i]), y->cols);
    tape_release(ctx, dy, y->rows, y->cols);
}

tensor *ops_select_rows(drover_context *ctx, tensor *x, const uint32_t *rows, size_t count) {
    tensor *y = tensor_new(ctx, x->dtype, count, x->cols);
    if (tape_wants(ctx, x))
        tape_record(ctx, y, select_backward, &(selection){x, rows}, sizeof(selection));
    if (context_failed(ctx))
        return tensor_failed(ctx);
    size_t size = drover_dtype_size(x->dtype);
    for (size_t i = 0; i < count; i++) {
        assert(rows[i] < x->rows);
        memcpy((char *)y->data + i * y->stride * size, (char *)x->data + rows[i] * x->stride * size,
               x->cols * size);
    }
    return y;
}
