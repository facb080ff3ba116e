/* The largest value in each window, and the mean of a whole image. */
#include "engine/ops/nets.h"
#include "engine/ops/tape.h"

#include <assert.h>
#include <math.h>
#include <string.h>

typedef struct {
    tensor *x;
    nets_window window;
    int32_t *chosen;           /* for each result, the pixel of its image that it came from */
    float_rows pixels, pooled; /* values, or their gradients */
} max_pool;

/* As in PyTorch, the first of equals wins, and so does NaN. */
static void take_larger(const float *x, int32_t pixel, float *best, int32_t *chosen, size_t n) {
#pragma omp simd
    for (size_t c = 0; c < n; c++) {
        float value = x[c], old = best[c];
        int32_t old_pixel = chosen[c];
        int32_t keeps = -(int32_t)((value <= old) | (old != old)); /* NOLINT(misc-redundant-expression) */
        best[c] = keeps ? old : value;
        chosen[c] = (old_pixel & keeps) | (pixel & ~keeps);
    }
}

typedef struct {
    size_t first, end;
} extent;

static extent covered(nets_window window, size_t place) {
    size_t centre = place * window.stride, padding = window.size / 2;
    return (extent){centre > padding ? centre - padding : 0,
                    kernel_min(centre + window.size - padding, window.side)};
}

static void max_rows(void *user, size_t first, size_t end) {
    const max_pool *op = user;
    size_t side = op->window.side, outputs = nets_window_outputs(op->window), cols = op->x->cols;
    for (size_t row = first; row < end; row++) {
        size_t image = row / outputs / outputs * side * side;
        extent down = covered(op->window, row / outputs % outputs),
               across = covered(op->window, row % outputs);
        float *best = float_row(op->pooled, row);
        int32_t *chosen = op->chosen + row * cols;
        for (size_t c = 0; c < cols; c++) {
            best[c] = -INFINITY;
            chosen[c] = (int32_t)(down.first * side + across.first);
        }
        for (size_t y = down.first; y < down.end; y++)
            for (size_t pixel = y * side + across.first; pixel < y * side + across.end; pixel++)
                take_larger(float_row(op->pixels, image + pixel), (int32_t)pixel, best, chosen, cols);
    }
}

static void max_backward_images(void *user, size_t first, size_t end) {
    const max_pool *op = user;
    size_t side = op->window.side, outputs = nets_window_outputs(op->window), cols = op->x->cols;
    for (size_t row = first * outputs * outputs; row < end * outputs * outputs; row++) {
        float *image = float_row(op->pixels, row / outputs / outputs * side * side);
        for (size_t c = 0; c < cols; c++)
            image[(size_t)op->chosen[row * cols + c] * op->pixels.stride + c] +=
                float_row(op->pooled, row)[c];
    }
}

static void max_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    max_pool op = *(const max_pool *)saved;
    size_t pixels = op.window.side * op.window.side;
    op.pixels = tape_grad(ctx, op.x);
    op.pooled = (float_rows){dy, y->cols};
    if (!context_failed(ctx))
        context_for(ctx, op.x->rows / pixels, pixels * y->cols, max_backward_images, &op);
    tape_release(ctx, dy, y->rows, y->cols);
}

tensor *nets_max_pool(drover_context *ctx, tensor *x, nets_window window) {
    if (context_failed(ctx))
        return tensor_failed(ctx);
    size_t pixels = window.side * window.side, outputs = nets_window_outputs(window);
    assert(x->rows % pixels == 0 && pixels <= INT32_MAX);
    tensor *y = tensor_new(ctx, x->dtype, x->rows / pixels * outputs * outputs, x->cols);
    max_pool op = {.x = x, .window = window, .chosen = step_alloc(ctx, y->rows, x->cols * sizeof(int32_t))};
    if (tape_wants(ctx, x))
        tape_record(ctx, y, max_backward, &op, sizeof op);
    op.pixels = tensor_input(ctx, x);
    op.pooled = tensor_output(ctx, y);
    if (!context_failed(ctx))
        context_for(ctx, y->rows, window.size * window.size * x->cols, max_rows, &op);
    return tensor_commit(ctx, y, op.pooled);
}

static void mean_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    tensor *x = *(tensor *const *)saved;
    size_t pixels = x->rows / y->rows;
    float *dx = tape_buffer(ctx, x->rows, x->cols);
    if (!dx)
        return;
    for (size_t row = 0; row < x->rows; row++)
        ctx->kernels.scale(dy + row / pixels * x->cols, 1 / (float)pixels, dx + row * x->cols, x->cols);
    tape_give(ctx, x, dx);
    tape_release(ctx, dy, y->rows, y->cols);
}

tensor *nets_mean_pool(drover_context *ctx, tensor *x, size_t pixels) {
    if (context_failed(ctx))
        return tensor_failed(ctx);
    assert(x->rows > 0 && x->rows % pixels == 0);
    tensor *y = tensor_new(ctx, x->dtype, x->rows / pixels, x->cols);
    if (tape_wants(ctx, x))
        tape_record(ctx, y, mean_backward, &x, sizeof x);
    float_rows in = tensor_input(ctx, x), out = tensor_output(ctx, y);
    for (size_t image = 0; image < y->rows && !context_failed(ctx); image++) {
        float *sum = memset(float_row(out, image), 0, x->cols * sizeof(float));
        for (size_t pixel = 0; pixel < pixels; pixel++)
            ctx->kernels.add(sum, float_row(in, image * pixels + pixel), sum, x->cols);
        ctx->kernels.scale(sum, 1 / (float)pixels, sum, x->cols);
    }
    return tensor_commit(ctx, y, out);
}
