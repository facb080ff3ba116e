/* A thread walks a share of c in blocks of MATMUL_BLOCK_COLS columns. A part of b that wide stays in the
 * second-level cache while all the block's rows pass, and the next part is fetched from memory meanwhile.
 * So a weight is read, widened or transposed once for each MATMUL_BLOCK_ROWS rows. */
#include "engine/tensor/matmul/operands.h"

#include <assert.h>
#include <stdatomic.h>

enum {
    MAX_DEPTH = 512,
    IN_PLACE_DEPTH = 768, /* with no copy beside it in the cache */
    BLOCK_PANELS = MATMUL_BLOCK_COLS / KERNEL_PANEL,
    NATIVE_WORKSPACE = BLOCK_PANELS * (MAX_DEPTH + 1) * KERNEL_PANEL,
    BLAS_WORKSPACE = (BLAS_BLOCK_COLS + KERNEL_PANEL) * (BLAS_BLOCK_DEPTH + KERNEL_PANEL),
    MIN_TASK_TERMS = 1 << 17,
    HELPED_SHARES = 3
};

typedef struct {
    _Alignas(KERNEL_LINE) atomic_size_t taken; /* of its blocks */
} share_progress;

typedef struct {
    const drover_context *ctx;
    const matmul_args *args;
    left_operand left;
    bool in_place; /* the kernel reads the packed weights where they lie */
    kernel_product_fn *multiply;
    size_t depth; /* of a part */
    size_t row_tasks, col_tasks;
    share_progress *shares;
    float *workspaces;
    size_t workspace_floats;
} matmul_plan;

/* The size, in multiples of `unit`, that cuts `total` into the fewest and most even parts up to `most`. */
static size_t even_part(size_t total, size_t most, size_t unit) {
    size_t parts = (total + most - 1) / most;
    return kernel_round_up((total + parts - 1) / parts, unit);
}

static void choose_kernel(matmul_plan *plan) {
    const kernel_set *kernels = &plan->ctx->kernels;
    const matmul_args *args = plan->args;
    bool forward = args->weights && !args->backward;
    bool few_rows = args->m <= KERNEL_TILE_ROWS;
    size_t most = forward && few_rows ? kernel_round_up(plan->left.depth, KERNEL_GROUP) : MAX_DEPTH;
    plan->in_place = forward;
    if (plan->left.form == LEFT_QUANTIZED) {
        bool words = plan->left.weights == KERNEL_INT16;
        plan->multiply = words ? kernels->multiply_words : kernels->multiply_bytes;
        most = few_rows ? most : words ? IN_PLACE_DEPTH : 2 * IN_PLACE_DEPTH;
    } else if (plan->left.form == LEFT_PAIRS) {
        plan->multiply = kernels->multiply_pairs;
    } else {
        plan->in_place = forward && (few_rows || args->weights->format->form == KERNEL_F32);
        plan->multiply = kernels->multiply[plan->in_place ? args->weights->format->form : KERNEL_F32];
        most = plan->in_place && !few_rows ? IN_PLACE_DEPTH : most;
    }
    plan->depth = even_part(plan->left.depth, most, KERNEL_GROUP);
}

static void share_out(matmul_plan *plan) {
    const matmul_args *args = plan->args;
    /* A product of very few rows costs what it takes to read b. */
    size_t terms = (args->m + KERNEL_TILE_ROWS) * args->n * args->k;
    size_t tasks = kernel_min(plan->ctx->threads, 1 + terms / MIN_TASK_TERMS / 2);
    size_t panels = (args->n + KERNEL_PANEL - 1) / KERNEL_PANEL;
    size_t bands = (args->m + KERNEL_TILE_ROWS - 1) / KERNEL_TILE_ROWS;
    if (args->m >= 2 * args->n) {
        plan->row_tasks = kernel_min(tasks, bands);
        plan->col_tasks = 1;
    } else {
        plan->col_tasks = kernel_min(tasks, panels);
        plan->row_tasks = kernel_min(tasks / plan->col_tasks, bands);
    }
}

static void select_right(const matmul_plan *plan, right_part part, float *workspace,
                         kernel_product *product) {
    const kernel_set *kernels = &plan->ctx->kernels;
    const matmul_args *args = plan->args;
    product->b_step = KERNEL_LINE;
    if (plan->in_place) {
        product->b =
            packed_panel(args->weights, part.col) + kernel_panel_bytes(args->weights->format->form, part.k);
        product->b_panel = args->weights->panel_bytes;
        return;
    }
    if (args->b.panel) {
        product->b = matrix_from(args->b, part.k, part.col).data;
        product->b_panel = args->b.panel * sizeof(float);
        return;
    }
    size_t stride = right_panel_floats(part.depth);
    product->b = workspace;
    product->b_panel = stride * sizeof(float);
    if (args->weights)
        right_fetch_weights(kernels, args, part, workspace);
    else
        right_fetch_view(kernels, args->b, part, workspace, stride);
    for (float *panel = workspace; part.cols > 0; panel += stride) {
        if (plan->left.form == LEFT_PAIRS)
            kernels->pair_up(panel, part.depth);
        round_to_dtype(kernels, args->rounding, panel, panel, part.depth * KERNEL_PANEL);
        part.cols -= kernel_min(part.cols, KERNEL_PANEL);
    }
}

static right_part part_at(const matmul_plan *plan, size_t k, size_t col, size_t col_end) {
    return (right_part){k, kernel_min(plan->left.depth - k, plan->depth), col,
                        kernel_min(col_end - col, MATMUL_BLOCK_COLS)};
}

static void multiply_block(const matmul_plan *plan, const matmul_block *block, size_t col_end) {
    const matmul_args *args = plan->args;
    for (size_t k = 0; k < plan->left.depth; k += plan->depth) {
        right_part part = part_at(plan, k, block->col, col_end);
        kernel_product product = {.m = block->rows,
                                  .n = block->cols,
                                  .k = part.depth,
                                  .c = float_row(args->c, block->row) + block->col,
                                  .c_row = args->c.stride,
                                  .accumulate = k > 0 || args->accumulate};
        if (k + part.depth < plan->left.depth)
            product.prefetch = right_locate(args, part_at(plan, k + part.depth, block->col, col_end));
        else if (block->col + block->cols < col_end)
            product.prefetch = right_locate(args, part_at(plan, 0, block->col + block->cols, col_end));
        else if (args->next_k > 0)
            product.prefetch = right_locate(
                args, (right_part){args->k, args->next_k, 0, kernel_min(args->n, MATMUL_BLOCK_COLS)});
        left_select(&plan->left, block->row, k, &product);
        select_right(plan, part, block->workspace, &product);
        plan->multiply(&product);
    }
}

static void finish_blocks(const matmul_args *args, const matmul_block *whole) {
    matmul_block block = *whole;
    for (size_t row = 0; args->finish && row < whole->rows; row += MATMUL_BLOCK_ROWS) {
        for (size_t col = 0; col < whole->cols; col += MATMUL_BLOCK_COLS) {
            block.row = whole->row + row;
            block.rows = kernel_min(whole->rows - row, MATMUL_BLOCK_ROWS);
            block.col = whole->col + col;
            block.cols = kernel_min(whole->cols - col, MATMUL_BLOCK_COLS);
            args->finish(args->user, &block);
        }
    }
}

/* Where share `index` of `shares` starts, at a multiple of `unit`. */
static size_t share_start(size_t total, size_t unit, size_t index, size_t shares) {
    return kernel_min((total + unit - 1) / unit * index / shares * unit, total);
}

/* Takes the share's blocks in order, until none is left. */
static void take_blocks(const matmul_plan *plan, size_t share, size_t thread) {
    const matmul_args *args = plan->args;
    size_t first_row = share_start(args->m, KERNEL_TILE_ROWS, share / plan->col_tasks, plan->row_tasks);
    size_t row_end = share_start(args->m, KERNEL_TILE_ROWS, share / plan->col_tasks + 1, plan->row_tasks);
    size_t first_col = share_start(args->n, KERNEL_PANEL, share % plan->col_tasks, plan->col_tasks);
    size_t col_end = share_start(args->n, KERNEL_PANEL, share % plan->col_tasks + 1, plan->col_tasks);
    bool blas = plan->ctx->blas;
    size_t rows = blas ? args->m : even_part(row_end - first_row, MATMUL_BLOCK_ROWS, KERNEL_TILE_ROWS);
    size_t cols = blas ? BLAS_BLOCK_COLS : MATMUL_BLOCK_COLS;
    size_t across = (col_end - first_col + cols - 1) / cols;
    size_t count = (row_end - first_row + rows - 1) / rows * across;
    matmul_block block = {.thread = thread, .workspace = plan->workspaces + thread * plan->workspace_floats};
    for (size_t i; (i = atomic_fetch_add(&plan->shares[share].taken, 1)) < count;) {
        block.row = first_row + i / across * rows;
        block.rows = kernel_min(row_end - block.row, rows);
        block.col = first_col + i % across * cols;
        block.cols = kernel_min(col_end - block.col, cols);
        if (blas)
            matmul_blas_block(plan->ctx, args, &plan->left, &block);
        else
            multiply_block(plan, &block, col_end);
        finish_blocks(args, &block);
    }
}

/* The cores of a shared machine differ in speed from moment to moment, so a thread that is done helps others.
 */
static void run_share(void *user, size_t task, size_t thread) {
    const matmul_plan *plan = user;
    size_t shares = plan->row_tasks * plan->col_tasks;
    for (size_t i = 0; i < kernel_min(shares, 1 + HELPED_SHARES); i++)
        take_blocks(plan, (task + i) % shares, thread);
}

void matmul(drover_context *ctx, const matmul_args *args) {
    if (context_failed(ctx) || args->m == 0 || args->n == 0)
        return;
    assert(args->k > 0 && (args->a.row == 1 || args->a.col == 1));
    assert(args->weights ? args->a.col == 1 && args->rounding == DROVER_DTYPE_FP32
                         : args->b.row == 1 || args->b.col == 1);
    if (args->backward && args->weights && args->weights->transposed && !ctx->blas) {
        matmul_args forward = *args;
        forward.weights = packed_transposed(ctx, args->weights);
        forward.backward = false;
        matmul(ctx, &forward);
        return;
    }
    step_mark mark = ctx->scratch.top;
    matmul_plan plan = {.ctx = ctx, .args = args};
    plan.workspace_floats = ctx->blas ? BLAS_WORKSPACE : NATIVE_WORKSPACE;
    plan.workspaces = context_scratch(ctx, ctx->threads, plan.workspace_floats * sizeof(float));
    plan.shares = context_scratch(ctx, ctx->threads, sizeof *plan.shares);
    plan.left = left_prepare(ctx, args);
    if (!context_failed(ctx)) {
        choose_kernel(&plan);
        share_out(&plan);
        for (size_t i = 0; i < ctx->threads; i++)
            atomic_init(&plan.shares[i].taken, 0);
        pool_run(ctx->pool, plan.row_tasks * plan.col_tasks, run_share, &plan);
    }
    stack_release(&ctx->scratch, mark);
}

void matmul_tile(const drover_context *ctx, const matmul_args *args) {
    matmul_plan plan = {
        .ctx = ctx, .args = args, .left = {LEFT_FLOAT, args->a.data, args->a.row, 1, args->k, KERNEL_F32}};
    matmul_block block = {.rows = args->m, .cols = args->n};
    choose_kernel(&plan);
    if (ctx->blas)
        matmul_blas_block(ctx, args, &plan.left, &block);
    for (; !ctx->blas && block.col < args->n; block.col += MATMUL_BLOCK_COLS) {
        block.cols = kernel_min(args->n - block.col, MATMUL_BLOCK_COLS);
        multiply_block(&plan, &block, args->n);
    }
}

void matmul_block_product(const kernel_set *kernels, const matmul_block *block, float_rows a, matrix_view b,
                          size_t k, float_rows c, bool accumulate) {
    for (size_t done = 0; done < k; done += MAX_DEPTH) {
        right_part part = {done, kernel_min(k - done, MAX_DEPTH), block->col, block->cols};
        right_fetch_view(kernels, b, part, block->workspace, right_panel_floats(part.depth));
        kernels->multiply[KERNEL_F32](
            &(kernel_product){.m = block->rows,
                              .n = block->cols,
                              .k = part.depth,
                              .a = float_row(a, block->row) + done,
                              .a_row = a.stride,
                              .a_step = 1,
                              .b = block->workspace,
                              .b_panel = right_panel_floats(part.depth) * sizeof(float),
                              .b_step = KERNEL_LINE,
                              .c = c.data,
                              .c_row = c.stride,
                              .accumulate = accumulate || done > 0});
    }
}
