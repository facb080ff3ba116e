/* Losses. A loss is the end of the graph, so its gradient is made at once, in the forward pass. */
#include "engine/kernels/portable_math.h"
#include "engine/ops/tape.h"

#include <assert.h>
#include <string.h>

typedef struct {
    float all;
    const float *each; /* takes its place, unless NULL */
} row_weights;

typedef struct {
    const kernel_set *kernels;
    float_rows logits, grad; /* grad.data may be NULL, or the logits themselves */
    size_t classes;
    const int32_t *targets;
    row_weights weights;
    float *losses;
} loss_job;

static float row_loss(const loss_job *job, const float *logits, size_t target, float weight, float *grad) {
    assert(target < job->classes);
    float top = job->kernels->max(logits, job->classes);
    double margin = (double)top - logits[target];
    float sum = job->kernels->exp_sum(logits, top, grad, job->classes);
    if (grad) {
        job->kernels->scale(grad, weight / sum, grad, job->classes);
        grad[target] -= weight;
    }
    return (float)(portable_log(sum) + margin);
}

static void loss_rows(void *user, size_t first, size_t end) {
    const loss_job *job = user;
    for (size_t row = first; row < end; row++) {
        float *grad = job->grad.data ? float_row(job->grad, row) : NULL;
        int32_t target = job->targets[row];
        float weight = job->weights.each ? job->weights.each[row] : job->weights.all;
        job->losses[row] =
            target < 0 ? 0 : row_loss(job, float_row(job->logits, row), (size_t)target, weight, grad);
        if (target < 0 && grad)
            memset(grad, 0, job->classes * sizeof *grad);
    }
}

/* With `consume`, nothing reads the logits again, and their gradient may take their place. */
static void cross_entropy(drover_context *ctx, tensor *logits, bool consume, const int32_t *targets,
                          row_weights weights, float *losses) {
    loss_job job = {
        &ctx->kernels, tensor_input(ctx, logits), {NULL, logits->cols}, logits->cols, targets, weights,
        losses};
    if (tape_wants(ctx, logits))
        job.grad.data = consume && logits->dtype == DROVER_DTYPE_FP32
                            ? logits->data
                            : tape_buffer(ctx, logits->rows, logits->cols);
    if (!context_failed(ctx))
        context_for(ctx, logits->rows, 4 * logits->cols, loss_rows, &job);
    if (job.grad.data)
        tape_give(ctx, logits, job.grad.data);
    context_drop_scratch(ctx);
}

void ops_cross_entropy(drover_context *ctx, tensor *logits, const int32_t *targets, float weight,
                       float *losses) {
    cross_entropy(ctx, logits, false, targets, (row_weights){.all = weight}, losses);
}

void ops_mean_loss(drover_context *ctx, tensor *outputs, ops_element_loss *loss, const float *targets,
                   const int32_t *rows, float weight, float *losses) {
    size_t cols = outputs->cols;
    float_rows z = tensor_input(ctx, outputs);
    float *grad = tape_buffer(ctx, outputs->rows, cols);
    for (size_t i = 0; i < outputs->rows && !context_failed(ctx); i++) {
        double sum = 0, slope;
        for (size_t j = 0; j < cols; j++) {
            sum += loss(float_row(z, i)[j], targets[(size_t)rows[i] * cols + j], &slope);
            grad[i * cols + j] = (float)(slope * weight / (double)cols);
        }
        losses[i] = (float)(sum / (double)cols);
    }
    if (!context_failed(ctx))
        tape_give(ctx, outputs, grad);
    context_drop_scratch(ctx);
}

/* Each chunk has a tape of its own, which is run and forgotten before the next. */
void ops_each_logits(drover_context *ctx, tensor *x, const ops_linear_args *lm_head, ops_logits_fn *visit,
                     void *user) {
    assert(!lm_head->residual);
    if (tape_wants(ctx, x))
        tape_grad(ctx, x); /* it must outlive the chunks */
    tape_state outer = ctx->tape;
    step_mark mark = step_get_mark(ctx);
    size_t most = parameter_base(lm_head->layer->weight)->packed ? OPS_LOGIT_ROWS : OPS_UNPACKED_LOGIT_ROWS;
    size_t chunks = (x->rows + most - 1) / most;
    for (size_t chunk = 0; chunk < chunks && !context_failed(ctx); chunk++) {
        size_t first = x->rows * chunk / chunks;
        size_t end = x->rows * (chunk + 1) / chunks;
        ops_linear_args args = {lm_head->layer,
                                .row_keys = lm_head->row_keys ? lm_head->row_keys + first : NULL};
        ctx->tape = (tape_state){0};
        tensor *logits = ops_linear(ctx, tensor_rows(ctx, x, first, end - first), &args);
        if (!context_failed(ctx))
            visit(ctx, user, first, logits);
        ops_backward(ctx);
        stack_release(&ctx->step, mark);
    }
    ctx->tape = outer;
}

typedef struct {
    const int32_t *targets;
    row_weights weights;
    float *losses;
} chunked_loss;

static void chunk_loss(drover_context *ctx, void *user, size_t first, tensor *logits) {
    const chunked_loss *job = user;
    row_weights weights = {job->weights.all, job->weights.each ? job->weights.each + first : NULL};
    cross_entropy(ctx, logits, true, job->targets + first, weights, job->losses + first);
}

void ops_linear_cross_entropy(drover_context *ctx, tensor *x, const ops_linear_args *lm_head,
                              const int32_t *targets, float weight, float *losses) {
    ops_each_logits(ctx, x, lm_head, chunk_loss, &(chunked_loss){targets, {.all = weight}, losses});
}

void ops_linear_cross_entropy_by_row(drover_context *ctx, tensor *x, const ops_linear_args *lm_head,
                                     const int32_t *targets, const float *weights, float *losses) {
    ops_each_logits(ctx, x, lm_head, chunk_loss, &(chunked_loss){targets, {.each = weights}, losses});
}

/* A row of x's gradient is proportional to that row's weight, so with a frozen lm_head it is scaled
 * afterwards. The gradient of one that trains mixes the rows, so the logits are made twice. */
void ops_weighed_cross_entropy(drover_context *ctx, tensor *x, const ops_linear_args *lm_head,
                               const int32_t *targets, ops_weigh_fn *weigh, void *user, float *losses) {
    const linear_layer *layer = lm_head->layer;
    bool trains = tape_trains(ctx, layer->weight) || tape_trains(ctx, &layer->trainable.a);
    bool recording = ctx->recording;
    float *weights = step_alloc(ctx, x->rows, sizeof *weights);
    /* Only a step that records has dropout, and both times must see the same. */
    ctx->recording = recording && (!trains || layer->trainable.dropout > 0);
    ops_each_logits(ctx, x, lm_head, chunk_loss, &(chunked_loss){targets, {.all = trains ? 0 : 1}, losses});
    ctx->recording = recording;
    if (context_failed(ctx))
        return;
    weigh(user, losses, weights);
    if (trains) {
        ops_linear_cross_entropy_by_row(ctx, x, lm_head, targets, weights, losses);
    } else if (tape_wants(ctx, x)) {
        float_rows dx = tape_grad(ctx, x);
        for (size_t row = 0; row < x->rows; row++)
            ctx->kernels.scale(float_row(dx, row), weights[row], float_row(dx, row), x->cols);
    }
}
