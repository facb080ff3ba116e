/* A thread walks a share of c in blocks of MATMUL_BLOCK_COLS columns. A part of b that wide stays in the
 * second-level cache while all the block's rows pass, and the next part is fetched from memory meanwhile.
 * So a weight is read, widened or transposed once for each MATMUL_BLOCK_ROWS rows. */
#include "engine/tensor/matmul/grid.h"
#include "engine/tensor/matmul/operands.h"

#include <assert.h>

enum {
    MAX_DEPTH = 512,
    IN_PLACE_DEPTH = 768, /* with no copy beside it in the cache */
    BLOCK_PANELS = MATMUL_BLOCK_COLS / KERNEL_PANEL,
    NATIVE_WORKSPACE = BLOCK_PANELS * (MAX_DEPTH + 1) * KERNEL_PANEL,
    SUMS_WORKSPACE = MATMUL_BLOCK_ROWS * MATMUL_BLOCK_COLS, /* after that, for short sums */
    BLAS_WORKSPACE = (BLAS_BLOCK_COLS + KERNEL_PANEL) * (BLAS_BLOCK_DEPTH + KERNEL_PANEL),
};

typedef struct {
    const drover_context *ctx;
    const matmul_args *args;
    left_operand left;
    bool in_place; /* the kernel reads the packed weights where they lie */
    kernel_product_fn *multiply;
    size_t depth; /* of a part */
    bool short_sums;
} matmul_plan;

/* Some of one product's panels. */
typedef struct {
    const matmul_plan *plan;
    size_t first, count;
} segment;

/* Products of the same rows, shared out as if their segments were the columns of one. */
typedef struct {
    const segment *segments;
    matmul_grid grid;
    float *workspaces;
    size_t workspace_floats;
} matmul_job;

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
    plan->short_sums = args->short_sums && plan->left.form != LEFT_QUANTIZED;
    plan->depth = plan->short_sums ? MATMUL_SHORT_SUM : even_part(plan->left.depth, most, KERNEL_GROUP);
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

/* c += the product, whose own sums start from zero. */
static void add_product(const matmul_plan *plan, kernel_product product, float *workspace) {
    float_rows c = {product.c, product.c_row}, sums = {workspace + NATIVE_WORKSPACE, MATMUL_BLOCK_COLS};
    product.c = sums.data;
    product.c_row = sums.stride;
    product.accumulate = false;
    plan->multiply(&product);
    for (size_t row = 0; row < product.m; row++)
        plan->ctx->kernels.add(float_row(c, row), float_row(sums, row), float_row(c, row), product.n);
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
        if (plan->short_sums && product.accumulate)
            add_product(plan, product, block->workspace);
        else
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

static void run_block(void *user, size_t task, size_t thread) {
    const matmul_job *job = user;
    grid_cell cell = grid_cell_at(&job->grid, task);
    matmul_block block = {cell.row, cell.rows, .thread = thread,
                          .workspace = job->workspaces + thread * job->workspace_floats};
    size_t start = 0; /* of the segment, in the grid's panels */
    for (const segment *s = job->segments; cell.rows > 0 && start < cell.end; start += s++->count) {
        size_t from = cell.first > start ? cell.first - start : 0,
               to = kernel_min(cell.end - start, s->count);
        if (from >= to)
            continue;
        const matmul_args *args = s->plan->args;
        size_t share_end = s->first + kernel_min(cell.share_end - start, s->count);
        block.col = (s->first + from) * KERNEL_PANEL;
        block.cols = kernel_min((to - from) * KERNEL_PANEL, args->n - block.col);
        if (s->plan->ctx->blas)
            matmul_blas_block(s->plan->ctx, args, &s->plan->left, &block);
        else
            multiply_block(s->plan, &block, kernel_min(share_end * KERNEL_PANEL, args->n));
        finish_blocks(args, &block);
    }
}

/* Node by node, so that a thread gets the part of each matrix that lies on its own. Returns the panels. */
static size_t list_segments(const placement *nodes, const matmul_plan *plans, size_t count,
                            segment *segments) {
    size_t total = 0;
    for (size_t node = 0; node < nodes->nodes; node++) {
        for (const matmul_plan *plan = plans; plan < plans + count; plan++, total += segments++->count) {
            size_t panels = (plan->args->n + KERNEL_PANEL - 1) / KERNEL_PANEL;
            size_t first = placement_share(nodes, panels, node);
            *segments = (segment){plan, first, placement_share(nodes, panels, node + 1) - first};
        }
    }
    return total;
}

static bool same_left(const matmul_args *a, const matmul_args *b) {
    return a->rounding == b->rounding &&
           (a->weights && b->weights ? a->weights->format == b->weights->format : a->weights == b->weights);
}

void matmul_together(drover_context *ctx, const matmul_args *args, size_t count) {
    if (context_failed(ctx) || args->m == 0)
        return;
    step_mark mark = ctx->scratch.top;
    const placement *nodes = pool_placement(ctx->pool);
    matmul_plan *plans = context_scratch(ctx, count, sizeof *plans);
    segment *segments = context_scratch(ctx, count * nodes->nodes, sizeof *segments);
    matmul_job job = {segments, .workspace_floats = ctx->blas ? BLAS_WORKSPACE : NATIVE_WORKSPACE};
    job.workspace_floats += args->short_sums ? SUMS_WORKSPACE : 0;
    job.workspaces = context_scratch(ctx, ctx->threads, job.workspace_floats * sizeof(float));
    for (size_t i = 0; i < count && !context_failed(ctx); i++) {
        const matmul_args *own = &args[i];
        assert(own->m == args->m && own->k == args->k && own->a.data == args->a.data &&
               own->backward == args->backward && own->short_sums == args->short_sums);
        assert(own->k > 0 && (own->a.row == 1 || own->a.col == 1));
        assert(own->weights ? own->a.col == 1 && own->rounding == DROVER_DTYPE_FP32
                            : own->b.row == 1 || own->b.col == 1);
        plans[i] = (matmul_plan){
            ctx, own, .left = i > 0 && same_left(own, own - 1) ? plans[i - 1].left : left_prepare(ctx, own)};
        if (!ctx->blas)
            choose_kernel(&plans[i]);
    }
    if (!context_failed(ctx)) {
        job.grid = (matmul_grid){.rows = args->m,
                                 .panels = list_segments(nodes, plans, count, segments),
                                 .block_rows = ctx->blas ? args->m : MATMUL_BLOCK_ROWS,
                                 .block_panels = ctx->blas ? BLAS_BLOCK_COLS / KERNEL_PANEL : BLOCK_PANELS};
        pool_run(ctx->pool, grid_share_out(&job.grid, args->k, ctx->threads), run_block, &job);
    }
    stack_release(&ctx->scratch, mark);
}

void matmul(drover_context *ctx, const matmul_args *args) {
    if (context_failed(ctx) || args->m == 0 || args->n == 0)
        return;
    if (args->backward && args->weights && args->weights->transposed && !ctx->blas) {
        matmul_args forward = *args;
        forward.weights = packed_transposed(ctx, args->weights);
        forward.backward = false;
        matmul_together(ctx, &forward, 1);
    } else {
        matmul_together(ctx, args, 1);
    }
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

typedef struct {
    const matmul_args *args;
    float *workspaces;
} finish_job;

static void finish_columns(void *user, size_t task, size_t thread) {
    const finish_job *job = user;
    size_t col = task * MATMUL_BLOCK_COLS;
    finish_blocks(job->args,
                  &(matmul_block){0, job->args->m, col, kernel_min(job->args->n - col, MATMUL_BLOCK_COLS),
                                  thread, job->workspaces + thread * NATIVE_WORKSPACE});
}

void matmul_finish(drover_context *ctx, const matmul_args *args) {
    step_mark mark = ctx->scratch.top;
    finish_job job = {args, context_scratch(ctx, ctx->threads, NATIVE_WORKSPACE * sizeof(float))};
    if (job.workspaces)
        pool_run(ctx->pool, (args->n + MATMUL_BLOCK_COLS - 1) / MATMUL_BLOCK_COLS, finish_columns, &job);
    stack_release(&ctx->scratch, mark);
}
