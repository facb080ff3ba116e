/* Convolution as three products over patches: the result is patches(x) W, the input's gradient is
 * patches(dy) W' for each phase of the stride, and the weight's is patches(x)' dy. A thread owns whole tiles
 * of each, and gathers the patches of one tile into memory that stays in its cache. */
#include "engine/ops/images/patches.h"
#include "engine/ops/tape.h"
#include "engine/tensor/matmul/matmul.h"

#include <assert.h>
#include <string.h>

enum {
    TILE_ROWS = 96,
    TILE_COLS = 256,
    TILE_DEPTH = 288,
    /* Each is an odd number of lines, which keeps rows in different cache sets. */
    SUMS_STRIDE = TILE_COLS + KERNEL_PANEL,
    PATCH_STRIDE = TILE_DEPTH + KERNEL_PANEL,
    WORKSPACE = TILE_ROWS * (SUMS_STRIDE + PATCH_STRIDE)
};

typedef enum { RESULT, INPUT_GRADIENT, WEIGHT_GRADIENT } product_kind;

typedef struct {
    product_kind kind;
    patches from;
    matrix_view right; /* [depth, cols] */
    size_t depth, cols;
    float_rows to;
    nets_window window;
    size_t phase_y, phase_x;

    const drover_context *ctx;
    size_t rows, tile_rows, tile_cols;
    float *workspaces;
} patch_product;

static size_t tiles(size_t total, size_t tile) {
    return (total + tile - 1) / tile;
}

/* The row of `to` that a row of the product belongs in. */
static size_t destination(const patch_product *job, size_t row) {
    const patches *from = &job->from;
    if (job->kind == WEIGHT_GRADIENT)
        return patches_weight(from, row / from->channels, job->window.size) * from->channels +
               row % from->channels;
    if (job->kind == RESULT || job->window.stride == 1)
        return row;
    size_t across = (size_t)from->x.places, down = (size_t)from->y.places, side = job->window.side;
    size_t y = row / across % down * job->window.stride + job->phase_y;
    size_t x = row % across * job->window.stride + job->phase_x;
    return (row / across / down * side + y) * side + x;
}

/* The product is faster on a left operand whose rows are plain, by more than this costs. */
static void gather_transposed(const patch_product *job, size_t row, size_t rows, size_t k, size_t depth,
                              float_rows to) {
    _Alignas(KERNEL_LINE) float plain[KERNEL_PANEL][TILE_ROWS], lines[TILE_ROWS][KERNEL_PANEL];
    for (size_t done = 0; done < depth; done += KERNEL_PANEL) {
        size_t count = kernel_min(depth - done, KERNEL_PANEL);
        const float *columns[KERNEL_PANEL];
        for (size_t j = 0; j < KERNEL_PANEL; j++)
            columns[j] = plain[kernel_min(j, count - 1)];
        patches_gather(&job->from, k + done, count, row, rows, (float_rows){(float *)plain, TILE_ROWS});
        job->ctx->kernels.transpose(columns, rows, (float *)lines);
        for (size_t i = 0; i < rows; i++)
            memcpy(float_row(to, i) + done, lines[i], KERNEL_LINE);
    }
}

static void run_tile(void *user, size_t task, size_t thread) {
    const patch_product *job = user;
    size_t bands = tiles(job->rows, job->tile_rows), part = tiles(job->depth, tiles(job->depth, TILE_DEPTH));
    size_t row = task % bands * job->tile_rows, col = task / bands * job->tile_cols;
    matmul_args tile = {.m = kernel_min(job->rows - row, job->tile_rows),
                        .n = kernel_min(job->cols - col, job->tile_cols),
                        .c = {job->workspaces + thread * WORKSPACE, SUMS_STRIDE}};
    float_rows gathered = {float_row(tile.c, TILE_ROWS), PATCH_STRIDE};
    tile.a = matrix_plain(gathered.data, gathered.stride);
    for (size_t k = 0; k < job->depth; k += part, tile.accumulate = true) {
        tile.k = kernel_min(job->depth - k, part);
        tile.next_k = kernel_min(job->depth - k - tile.k, part);
        tile.b = matrix_from(job->right, k, col);
        if (job->kind == WEIGHT_GRADIENT)
            gather_transposed(job, row, tile.m, k, tile.k, gathered);
        else
            patches_gather(&job->from, row, tile.m, k, tile.k, gathered);
        matmul_tile(job->ctx, &tile);
    }
    for (size_t i = 0; i < tile.m; i++) {
        float *to = float_row(job->to, destination(job, row + i)) + col;
        if (job->kind == RESULT)
            memcpy(to, float_row(tile.c, i), tile.n * sizeof *to);
        else
            job->ctx->kernels.add(to, float_row(tile.c, i), to, tile.n);
    }
}

static size_t count_tasks(const patch_product *job) {
    return tiles(job->rows, job->tile_rows) * tiles(job->cols, job->tile_cols);
}

static void multiply(drover_context *ctx, patch_product job) {
    job.ctx = ctx;
    job.workspaces = context_scratch(ctx, ctx->threads, WORKSPACE * sizeof(float));
    if (context_failed(ctx))
        return;
    job.rows = job.kind == WEIGHT_GRADIENT ? patches_cols(&job.from) : patches_rows(&job.from);
    job.tile_rows = TILE_ROWS;
    job.tile_cols = TILE_COLS;
    /* Smaller tiles are slower, but less so than idle threads. */
    while (count_tasks(&job) < 4 * (ctx->threads - 1) && job.tile_cols > MATMUL_BLOCK_COLS)
        job.tile_cols /= 2;
    while (count_tasks(&job) < ctx->threads && job.tile_rows > 4 * KERNEL_TILE_ROWS)
        job.tile_rows /= 2;
    job.tile_rows = kernel_round_up(tiles(job.rows, tiles(job.rows, job.tile_rows)), KERNEL_TILE_ROWS);
    pool_run(ctx->pool, count_tasks(&job), run_tile, &job);
}

/* ---- The operands ---- */

typedef struct {
    tensor *x;
    const parameter *weight;
    nets_window window;
} convolution;

typedef struct {
    const kernel_set *kernels;
    drover_dtype rounding;
    const float *from;
    float *to;
} rounding_job;

static void round_range(void *user, size_t first, size_t end) {
    const rounding_job *job = user;
    round_to_dtype(job->kernels, job->rounding, job->from + first, job->to + first, end - first);
}

static patches input_patches(drover_context *ctx, const convolution *op) {
    const tensor *x = op->x;
    float *pixels = tensor_input(ctx, x).data;
    if (op->weight->rounding != DROVER_DTYPE_FP32 && op->weight->rounding != x->dtype) {
        rounding_job job = {&ctx->kernels, op->weight->rounding, pixels,
                            context_scratch(ctx, x->rows, x->cols * sizeof(float))};
        if (!context_failed(ctx))
            context_for(ctx, x->rows * x->cols, 1, round_range, &job);
        pixels = job.to;
    }
    size_t side = op->window.side;
    patch_axis axis = patch_axis_forward(op->window);
    return (patches){pixels, x->rows / (side * side), side, x->cols, axis, axis};
}

/* Multiplies the job's patches by the weights that their taps meet, in their order. */
static void multiply_weights(drover_context *ctx, const convolution *op, patch_product job) {
    size_t in = op->x->cols, out = op->weight->cols, channels = job.from.channels;
    bool backward = job.kind == INPUT_GRADIENT;
    job.depth = patches_cols(&job.from);
    job.cols = backward ? in : out;
    job.right = matrix_prepare(ctx, context_scratch, job.depth, job.cols);
    for (size_t tap = 0; job.right.data && tap * channels < job.depth; tap++) {
        const float *w = op->weight->values + patches_weight(&job.from, tap, op->window.size) * in * out;
        matrix_fill(ctx, matrix_from(job.right, tap * channels, 0),
                    backward ? matrix_transposed(w, out) : matrix_plain(w, out), channels, job.cols,
                    op->weight->rounding);
    }
    multiply(ctx, job);
}

/* ---- The op ---- */

static void input_backward(drover_context *ctx, const convolution *op, const tensor *y, const float *dy) {
    nets_window window = op->window;
    size_t side = nets_window_outputs(window);
    patch_product job = {.kind = INPUT_GRADIENT, .to = tape_grad(ctx, op->x), .window = window};
    for (job.phase_y = 0; job.phase_y < window.stride; job.phase_y++) {
        for (job.phase_x = 0; job.phase_x < window.stride; job.phase_x++) {
            job.from = (patches){dy,
                                 y->rows / (side * side),
                                 side,
                                 y->cols,
                                 patch_axis_backward(window, job.phase_y),
                                 patch_axis_backward(window, job.phase_x)};
            if (patches_cols(&job.from) == 0)
                continue;
            multiply_weights(ctx, op, job);
            context_drop_scratch(ctx);
        }
    }
}

static void convolve_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    const convolution *op = saved;
    if (op->weight->rounding != DROVER_DTYPE_FP32)
        context_for(ctx, y->rows * y->cols, 1, round_range,
                    &(rounding_job){&ctx->kernels, op->weight->rounding, dy, dy});
    if (op->x->needs_grad)
        input_backward(ctx, op, y, dy);
    if (op->weight->gradient) {
        patch_product job = {WEIGHT_GRADIENT,
                             input_patches(ctx, op),
                             .depth = y->rows,
                             .cols = y->cols,
                             .to = {op->weight->gradient, y->cols},
                             .window = op->window};
        job.right = matrix_prepare(ctx, context_scratch, y->rows, y->cols);
        matrix_fill(ctx, job.right, matrix_plain(dy, y->cols), y->rows, y->cols, DROVER_DTYPE_FP32);
        multiply(ctx, job);
    }
    tape_release(ctx, dy, y->rows, y->cols);
}

tensor *nets_convolve(drover_context *ctx, tensor *x, const parameter *weight, nets_window window) {
    if (context_failed(ctx))
        return tensor_failed(ctx);
    assert(x->rows > 0 && x->rows % (window.side * window.side) == 0 && x->stride == x->cols);
    assert(weight->rows == window.size * window.size * x->cols && weight->values);
    convolution op = {x, weight, window};
    patch_product job = {.kind = RESULT, .from = input_patches(ctx, &op), .window = window};
    tensor *y = tensor_new(ctx, x->dtype, patches_rows(&job.from), weight->cols);
    if (tape_wants(ctx, x) || tape_trains(ctx, weight))
        tape_record(ctx, y, convolve_backward, &op, sizeof op);
    job.to = tensor_output(ctx, y);
    multiply_weights(ctx, &op, job);
    return tensor_commit(ctx, y, job.to);
}
