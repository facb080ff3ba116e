#include "engine/ops/tape.h"

#include "engine/tensor/team/team.h"

#include <string.h>

typedef struct tape_node {
    struct tape_node *previous;
    tape_backward_fn *backward;
    tensor *y;
    max_align_t saved[];
} tape_node;

/* Lies in the released buffer itself. */
typedef struct tape_spare {
    struct tape_spare *next;
    size_t floats;
} tape_spare;

void tape_record(drover_context *ctx, tensor *y, tape_backward_fn *backward, const void *saved, size_t size) {
    tape_node *node = step_alloc(ctx, 1, sizeof *node + size);
    if (!node)
        return;
    *node = (tape_node){ctx->tape.last, backward, y};
    memcpy(node->saved, saved, size);
    y->needs_grad = true;
    ctx->tape.last = node;
}

float *tape_buffer(drover_context *ctx, size_t rows, size_t cols) {
    for (tape_spare **link = &ctx->tape.spares; *link && !context_failed(ctx); link = &(*link)->next) {
        tape_spare *spare = *link;
        if (spare->floats == rows * cols) {
            *link = spare->next;
            return (float *)spare;
        }
    }
    return step_alloc(ctx, rows, cols * sizeof(float));
}

void tape_release(drover_context *ctx, float *buffer, size_t rows, size_t cols) {
    if (!buffer || rows * cols * sizeof(float) < sizeof(tape_spare))
        return;
    tape_spare spare = {ctx->tape.spares, rows * cols};
    ctx->tape.spares = memcpy(buffer, &spare, sizeof spare);
}

typedef struct {
    const kernel_set *kernels;
    float_rows to;
    const float *from;
    size_t cols;
} grad_job;

static void add_rows(void *user, size_t first, size_t end) {
    const grad_job *job = user;
    for (size_t row = first; row < end; row++)
        job->kernels->add(float_row(job->to, row), job->from + row * job->cols, float_row(job->to, row),
                          job->cols);
}

float_rows tape_grad(drover_context *ctx, tensor *t) {
    tensor *owner = t->base ? t->base : t;
    if (!owner->grad) {
        owner->grad = tape_buffer(ctx, owner->rows, owner->cols);
        if (!owner->grad)
            return (float_rows){0};
        ops_zero(ctx, owner->grad, owner->rows * owner->cols);
    }
    return (float_rows){owner->grad + t->offset, t->stride};
}

void tape_add(drover_context *ctx, tensor *t, const float *grad) {
    if (!tape_wants(ctx, t))
        return;
    grad_job job = {&ctx->kernels, tape_grad(ctx, t), grad, t->cols};
    if (!context_failed(ctx))
        context_for(ctx, t->rows, t->cols, add_rows, &job);
}

void tape_give(drover_context *ctx, tensor *t, float *grad) {
    if (t->needs_grad && !t->base && !t->grad) {
        t->grad = grad;
        return;
    }
    tape_add(ctx, t, grad);
    tape_release(ctx, grad, t->rows, t->cols);
}

void tape_add_weight(drover_context *ctx, const parameter *weight, float_rows dy, float_rows x, size_t rows,
                     drover_dtype rounding) {
    if (tape_trains(ctx, weight) && weight->cut)
        team_add_weight(ctx, weight, dy, x, rows, rounding);
    else if (tape_trains(ctx, weight))
        matmul(ctx, &(matmul_args){weight->rows, weight->cols, rows, matrix_transposed(dy.data, dy.stride),
                                   .b = matrix_plain(x.data, x.stride), .rounding = rounding,
                                   .c = {weight->gradient, weight->cols}, .accumulate = true});
}

void tape_add_bias(drover_context *ctx, const parameter *bias, float_rows dy, size_t rows) {
    for (size_t row = 0; tape_trains(ctx, bias) && row < rows && !context_failed(ctx); row++)
        ctx->kernels.add(bias->gradient, float_row(dy, row), bias->gradient, bias->cols);
}

void ops_backward(drover_context *ctx) {
    for (; ctx->tape.last && !context_failed(ctx); ctx->tape.last = ctx->tape.last->previous) {
        tape_node *node = ctx->tape.last;
        float *dy = node->y->grad;
        node->y->grad = NULL;
        if (dy)
            node->backward(ctx, node->saved, node->y, dy);
        context_drop_scratch(ctx);
    }
}
