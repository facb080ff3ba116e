/* Batch norm, with the residual and the ReLU that follow it. A sum down a channel is taken in fixed chunks of
 * rows, which are joined in order and in double. */
#include "engine/ops/nets.h"
#include "engine/ops/tape.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#define EPSILON 1e-5
#define MOMENTUM 0.1

enum { CHUNK_ROWS = 64 };

typedef struct {
    tensor *x, *shortcut; /* the residual */
    batch_norm_layer layer;
    bool relu;
    float *mean, *inverse, *factor; /* for each channel: 1 / deviation, and that times the gain */

    float_rows x_values, y, residual, dy, dx;
    float *partial; /* two sums a channel for each chunk */
    const float *offset, *slope;
} batch_norm;

static size_t count_chunks(const tensor *x) {
    return (x->rows + CHUNK_ROWS - 1) / CHUNK_ROWS;
}

static size_t chunk_rows(const tensor *x, size_t chunk) {
    return kernel_min(x->rows - chunk * CHUNK_ROWS, CHUNK_ROWS);
}

/* Returns 2 * cols zeros, for joining the chunks in; NULL if the step has failed. */
static double *sum_chunks(drover_context *ctx, batch_norm *op, context_range_fn *chunks) {
    size_t count = count_chunks(op->x), cols = op->x->cols;
    op->partial = context_scratch(ctx, count, 2 * cols * sizeof(float));
    double *totals = context_scratch(ctx, 2 * cols, sizeof *totals);
    if (!totals)
        return NULL;
    context_for(ctx, count, 2 * CHUNK_ROWS * cols, chunks, op);
    return memset(totals, 0, 2 * cols * sizeof *totals);
}

/* ---- Forward ---- */

/* Each chunk's mean, and its squares about that mean. */
static void measure_chunks(void *user, size_t first, size_t end) {
    const batch_norm *op = user;
    size_t cols = op->x->cols;
    for (size_t chunk = first; chunk < end; chunk++) {
        size_t rows = chunk_rows(op->x, chunk);
        float *mean = memset(op->partial + chunk * 2 * cols, 0, 2 * cols * sizeof(float)),
              *squares = mean + cols;
        const float *x = float_row(op->x_values, chunk * CHUNK_ROWS);
        for (size_t row = 0; row < rows; row++) {
#pragma omp simd
            for (size_t c = 0; c < cols; c++)
                mean[c] += x[row * op->x_values.stride + c];
        }
        for (size_t c = 0; c < cols; c++)
            mean[c] /= (float)rows;
        for (size_t row = 0; row < rows; row++) {
#pragma omp simd
            for (size_t c = 0; c < cols; c++) {
                float gap = x[row * op->x_values.stride + c] - mean[c];
                squares[c] += gap * gap;
            }
        }
    }
}

static void set_channel(const batch_norm *op, size_t c, double mean, double variance) {
    op->mean[c] = (float)mean;
    op->inverse[c] = (float)(1 / sqrt(variance + EPSILON));
    op->factor[c] = op->inverse[c] * (op->layer.gain ? op->layer.gain->values[c] : 1);
}

static void measure_batch(drover_context *ctx, batch_norm *op) {
    size_t cols = op->x->cols;
    double *mean = sum_chunks(ctx, op, measure_chunks), seen = 0;
    if (!mean)
        return;
    double *squares = mean + cols;
    for (size_t chunk = 0; chunk < count_chunks(op->x); chunk++) {
        const float *partial = op->partial + chunk * 2 * cols;
        double rows = (double)chunk_rows(op->x, chunk), share = rows / (seen + rows);
        for (size_t c = 0; c < cols; c++) {
            double gap = partial[c] - mean[c];
            mean[c] += gap * share;
            squares[c] += partial[cols + c] + gap * gap * seen * share;
        }
        seen += rows;
    }
    for (size_t c = 0; c < cols; c++) {
        set_channel(op, c, mean[c], squares[c] / seen);
        op->layer.mean->values[c] += (float)(MOMENTUM * (mean[c] - op->layer.mean->values[c]));
        op->layer.variance->values[c] +=
            (float)(MOMENTUM * (squares[c] / (seen - 1) - op->layer.variance->values[c]));
    }
}

static void normalise_rows(void *user, size_t first, size_t end) {
    const batch_norm *op = user;
    size_t cols = op->x->cols;
    const float *mean = op->mean, *factor = op->factor, *bias = op->offset;
    float lowest = op->relu ? 0 : -INFINITY;
    for (size_t row = first; row < end; row++) {
        const float *x = float_row(op->x_values, row), *residual = float_row(op->residual, row);
        float *y = float_row(op->y, row);
#pragma omp simd
        for (size_t c = 0; c < cols; c++) {
            float value = (x[c] - mean[c]) * factor[c] + bias[c] + residual[c];
            y[c] = value < lowest ? lowest : value;
        }
    }
}

/* ---- Backward ---- */

/* Takes dy back through the ReLU, and sums it, plain and times x's distance from the mean. */
static void measure_gradient_chunks(void *user, size_t first, size_t end) {
    const batch_norm *op = user;
    size_t cols = op->x->cols;
    const float *mean = op->mean;
    for (size_t chunk = first; chunk < end; chunk++) {
        float *sums = memset(op->partial + chunk * 2 * cols, 0, 2 * cols * sizeof(float)),
              *products = sums + cols;
        for (size_t row = chunk * CHUNK_ROWS; row < chunk * CHUNK_ROWS + chunk_rows(op->x, chunk); row++) {
            const float *x = float_row(op->x_values, row);
            float *dy = float_row(op->dy, row);
            if (op->relu) {
                const float *y = float_row(op->y, row);
#pragma omp simd
                for (size_t c = 0; c < cols; c++) {
                    float passed = dy[c];
                    dy[c] = y[c] > 0 ? passed : 0;
                }
            }
#pragma omp simd
            for (size_t c = 0; c < cols; c++) {
                sums[c] += dy[c];
                products[c] += dy[c] * (x[c] - mean[c]);
            }
        }
    }
}

static void input_gradient_rows(void *user, size_t first, size_t end) {
    const batch_norm *op = user;
    size_t cols = op->x->cols;
    const float *mean = op->mean, *factor = op->factor, *offset = op->offset, *slope = op->slope;
    for (size_t row = first; row < end; row++) {
        const float *x = float_row(op->x_values, row), *dy = float_row(op->dy, row);
        float *dx = float_row(op->dx, row);
#pragma omp simd
        for (size_t c = 0; c < cols; c++)
            dx[c] = (dy[c] - offset[c] - (x[c] - mean[c]) * slope[c]) * factor[c];
    }
}

static void batch_norm_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    batch_norm op = *(const batch_norm *)saved;
    size_t rows = y->rows, cols = y->cols;
    bool residual = tape_wants(ctx, op.shortcut);
    op.x_values = tensor_input(ctx, op.x);
    if (op.relu)
        op.y = tensor_input(ctx, y);
    op.dy = (float_rows){dy, cols};
    op.dx = (float_rows){residual ? tape_buffer(ctx, rows, cols) : dy, cols};
    float *offset = context_scratch(ctx, 4 * cols, sizeof(float));
    double *totals = sum_chunks(ctx, &op, measure_gradient_chunks);
    if (!totals)
        return;
    for (size_t chunk = 0; chunk < count_chunks(y); chunk++)
        for (size_t c = 0; c < 2 * cols; c++)
            totals[c] += op.partial[chunk * 2 * cols + c];
    float *slope = offset + cols, *bias_grad = slope + cols, *gain_grad = bias_grad + cols;
    for (size_t c = 0; c < cols; c++) {
        bias_grad[c] = (float)totals[c];
        gain_grad[c] = (float)(totals[cols + c] * op.inverse[c]);
        offset[c] = bias_grad[c] / (float)rows;
        slope[c] = gain_grad[c] * op.inverse[c] / (float)rows;
    }
    tape_add_bias(ctx, op.layer.gain, (float_rows){gain_grad, 0}, 1);
    tape_add_bias(ctx, op.layer.bias, (float_rows){bias_grad, 0}, 1);
    op.offset = offset;
    op.slope = slope;
    context_for(ctx, rows, 2 * cols, input_gradient_rows, &op);
    tape_give(ctx, op.x, op.dx.data);
    if (residual)
        tape_give(ctx, op.shortcut, dy);
}

tensor *nets_batch_norm(drover_context *ctx, tensor *x, const batch_norm_layer *layer, tensor *residual,
                        bool relu) {
    size_t cols = x->cols;
    float *channels = step_alloc(ctx, 4 * cols, sizeof(float));
    if (!channels)
        return tensor_failed(ctx);
    if (ctx->recording && x->rows < 2)
        return GRAPH_REFUSE(ctx, "to train, batch norm needs more than one value a channel");
    assert(!residual || (residual->rows == x->rows && residual->cols == cols));
    batch_norm op = {x,
                     residual,
                     *layer,
                     relu,
                     .mean = channels,
                     .inverse = channels + cols,
                     .factor = channels + 2 * cols};
    tensor *y = tensor_new(ctx, x->dtype, x->rows, cols);
    if (tape_wants(ctx, x) || tape_trains(ctx, layer->gain) || tape_wants(ctx, residual))
        tape_record(ctx, y, batch_norm_backward, &op, sizeof op);
    float *zeros = memset(channels + 3 * cols, 0, cols * sizeof(float));
    op.offset = layer->bias ? layer->bias->values : zeros;
    op.residual = residual ? tensor_input(ctx, residual) : (float_rows){zeros, 0};
    op.x_values = tensor_input(ctx, x);
    op.y = tensor_output(ctx, y);
    if (ctx->recording)
        measure_batch(ctx, &op);
    for (size_t c = 0; !ctx->recording && !context_failed(ctx) && c < cols; c++)
        set_channel(&op, c, layer->mean->values[c], layer->variance->values[c]);
    if (!context_failed(ctx))
        context_for(ctx, x->rows, 2 * cols, normalise_rows, &op);
    return tensor_commit(ctx, y, op.y);
}
