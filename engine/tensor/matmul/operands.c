#include "engine/tensor/matmul/operands.h"

#include <string.h>

/* ---- The left operand ---- */

typedef struct {
    const kernel_set *kernels;
    const matmul_args *args;
    left_operand left;
} left_job;

static void convert_rows(void *user, size_t first, size_t end) {
    const left_job *job = user;
    const left_operand *left = &job->left;
    size_t k = job->args->k;
    for (size_t i = first; i < end; i++) {
        const float *x = job->args->a.data + i * job->args->a.row;
        size_t at = i * left->row;
        if (left->form == LEFT_QUANTIZED)
            job->kernels->quantize(left->weights, x, (uint32_t *)left->data + at, k);
        else if (left->form == LEFT_PAIRS)
            job->kernels->bf16_pairs(x, (uint32_t *)left->data + at, k);
        else if (left->form == LEFT_BF16)
            job->kernels->bf16_operand(x, (float *)left->data + at, k);
        else
            round_to_dtype(job->kernels, job->args->rounding, x, (float *)left->data + at, k);
    }
}

/* Makes rows of a transposed a, a band of KERNEL_GROUP rows at a time. */
static void transpose_bands(void *user, size_t first, size_t end) {
    const left_job *job = user;
    const matmul_args *args = job->args;
    for (size_t row = first * KERNEL_GROUP; row < kernel_min(end * KERNEL_GROUP, args->m);
         row += KERNEL_GROUP) {
        size_t rows = kernel_min(args->m - row, KERNEL_GROUP);
        for (size_t k = 0; k < args->k; k += KERNEL_PANEL) {
            _Alignas(KERNEL_LINE) float lines[KERNEL_GROUP * KERNEL_PANEL];
            const float *columns[KERNEL_PANEL];
            for (size_t j = 0; j < KERNEL_PANEL; j++)
                columns[j] = args->a.data + kernel_min(k + j, args->k - 1) * args->a.col + row;
            job->kernels->transpose(columns, rows, lines);
            round_to_dtype(job->kernels, args->rounding, lines, lines, rows * KERNEL_PANEL);
            for (size_t i = 0; i < rows; i++)
                memcpy((float *)job->left.data + (row + i) * job->left.row + k, lines + i * KERNEL_PANEL,
                       KERNEL_LINE);
        }
    }
}

static left_form choose_left_form(const drover_context *ctx, const matmul_args *args) {
    if (!args->weights || ctx->blas)
        return LEFT_FLOAT;
    kernel_form form = args->weights->format->form;
    if (form == KERNEL_BF16)
        return ctx->kernels.multiply_pairs ? LEFT_PAIRS : LEFT_BF16;
    return kernel_is_integer(form) && !args->backward ? LEFT_QUANTIZED : LEFT_FLOAT;
}

/* The words that a row's first `k` terms take. */
static size_t left_words(const left_operand *left, size_t k) {
    if (left->form == LEFT_QUANTIZED)
        return kernel_left_bytes(left->weights, k) / 4;
    return left->form == LEFT_PAIRS ? k / 2 : k;
}

/* Rows that lie whole pages apart compete for the same sets of the first-level cache. Spreading them out
 * pays if each is read many times. */
static bool rows_collide(const matmul_args *args) {
    enum { PAGE_FLOATS = 1024 };
    return args->a.row % PAGE_FLOATS == 0 && args->m > KERNEL_TILE_ROWS && args->n > 4 * MATMUL_BLOCK_COLS;
}

left_operand left_prepare(drover_context *ctx, const matmul_args *args) {
    left_form form = choose_left_form(ctx, args);
    bool transposed = args->a.col != 1;
    bool as_it_is = ctx->blas || (transposed ? args->n <= MATMUL_BLOCK_COLS : !rows_collide(args));
    if (form == LEFT_FLOAT && args->rounding == DROVER_DTYPE_FP32 && as_it_is)
        return (left_operand){LEFT_FLOAT, args->a.data, args->a.row, args->a.col, args->k, KERNEL_F32};

    left_job job = {&ctx->kernels, args, {.form = form, .step = 1}};
    left_operand *left = &job.left;
    left->weights = args->weights ? args->weights->format->form : KERNEL_F32;
    size_t unit = form == LEFT_QUANTIZED ? kernel_block_depth(left->weights) : form == LEFT_FLOAT ? 1 : 2;
    left->depth = kernel_round_up(args->k, unit);
    /* A stride that is an odd number of lines keeps a tile's rows in different cache sets. */
    left->row = (kernel_round_up(left_words(left, left->depth) * 4, KERNEL_LINE) | KERNEL_LINE) / 4;
    left->data = context_scratch(ctx, args->m, left->row * 4);
    if (context_failed(ctx))
        return *left;
    if (transposed)
        context_for(ctx, (args->m + KERNEL_GROUP - 1) / KERNEL_GROUP, KERNEL_GROUP * args->k, transpose_bands,
                    &job);
    else
        context_for(ctx, args->m, args->k, convert_rows, &job);
    return *left;
}

void left_select(const left_operand *left, size_t row, size_t k, kernel_product *product) {
    product->a = (const uint32_t *)left->data + row * left->row + left_words(left, k) * left->step;
    product->form = left->weights;
    product->a_row = left->row;
    product->a_step = left->step;
}

/* ---- The right operand ---- */

static void fetch_rows(matrix_view b, right_part part, float *panels, size_t stride) {
    size_t whole = part.cols / KERNEL_PANEL;
    size_t rest = part.cols % KERNEL_PANEL;
    for (size_t k = 0; k < part.depth; k++) {
        const float *row = b.data + (part.k + k) * b.row + part.col;
        float *line = panels + k * KERNEL_PANEL;
        for (size_t panel = 0; panel < whole; panel++)
            memcpy(line + panel * stride, row + panel * KERNEL_PANEL, KERNEL_LINE);
        if (rest) {
            memset(line + whole * stride, 0, KERNEL_LINE);
            memcpy(line + whole * stride, row + whole * KERNEL_PANEL, rest * sizeof *row);
        }
    }
}

void right_fetch_view(const kernel_set *kernels, matrix_view b, right_part part, float *panels,
                      size_t stride) {
    if (b.col == 1) {
        fetch_rows(b, part, panels, stride);
        return;
    }
    for (size_t col = 0; col < part.cols; col += KERNEL_PANEL) {
        const float *columns[KERNEL_PANEL];
        for (size_t j = 0; j < KERNEL_PANEL; j++)
            columns[j] = b.data + (part.col + kernel_min(col + j, part.cols - 1)) * b.col + part.k;
        kernels->transpose(columns, part.depth, panels + col / KERNEL_PANEL * stride);
    }
}

void right_fetch_weights(const kernel_set *kernels, const matmul_args *args, right_part part, float *panels) {
    const packed *weights = args->weights;
    size_t stride = right_panel_floats(part.depth);
    kernel_piece piece = {.form = weights->format->form, .swap = weights->format->form == KERNEL_BF16};
    if (args->backward) {
        piece.first = part.col;
        piece.count = kernel_round_up(part.cols, KERNEL_PANEL);
        for (size_t k = 0; k < part.depth; k += KERNEL_PANEL) {
            piece.panel = packed_panel(weights, part.k + k);
            kernels->unpack_transposed(&piece, panels + k * KERNEL_PANEL, stride);
        }
    } else {
        piece.first = part.k;
        piece.count = kernel_round_up(part.depth, KERNEL_PANEL);
        for (size_t col = 0; col < part.cols; col += KERNEL_PANEL) {
            piece.panel = packed_panel(weights, part.col + col);
            kernels->unpack(&piece, panels + col / KERNEL_PANEL * stride, KERNEL_PANEL);
        }
    }
}

kernel_prefetch right_locate(const matmul_args *args, right_part part) {
    const packed *weights = args->weights;
    if (!weights) {
        matrix_view b = args->b;
        const char *start = (const char *)matrix_from(b, part.k, part.col).data;
        if (b.panel)
            return (kernel_prefetch){start, (part.cols + KERNEL_PANEL - 1) / KERNEL_PANEL,
                                     part.depth * KERNEL_LINE, b.panel * sizeof(float)};
        size_t run_bytes = (b.col == 1 ? part.cols : part.depth) * sizeof(float) / KERNEL_LINE * KERNEL_LINE;
        size_t runs = b.col == 1 ? part.depth : part.cols;
        return (kernel_prefetch){start, run_bytes ? runs : 0, run_bytes, b.row * b.col * sizeof(float)};
    }
    size_t output = args->backward ? part.k : part.col;
    size_t outputs = args->backward ? part.depth : part.cols;
    size_t input = args->backward ? part.col : part.k;
    size_t inputs = args->backward ? part.cols : part.depth;
    size_t from = kernel_panel_bytes(weights->format->form, input);
    size_t to = kernel_panel_bytes(weights->format->form, kernel_round_up(input + inputs, KERNEL_GROUP));
    return (kernel_prefetch){packed_panel(weights, output) + from,
                             (outputs + KERNEL_PANEL - 1) / KERNEL_PANEL, to - from, weights->panel_bytes};
}

/* ---- Prepared operands. On the blas back end they are plain matrices. ---- */

matrix_view matrix_prepare(drover_context *ctx, void *allocate(drover_context *, size_t, size_t),
                           size_t depth, size_t cols) {
    size_t width = kernel_round_up(cols, KERNEL_PANEL);
    size_t lines = depth | 1; /* an odd number spreads the panels over the cache */
    const float *data = allocate(ctx, lines, width * sizeof(float));
    return ctx->blas ? matrix_plain(data, width) : (matrix_view){data, KERNEL_PANEL, 1, lines * KERNEL_PANEL};
}

enum { FILL = 64 }; /* the side of a block */

typedef struct {
    const kernel_set *kernels;
    matrix_view to, from;
    size_t depth, cols, bands, groups;
    drover_dtype rounding;
} fill_job;

/* Blocks are numbered in the order of the source's memory. */
static void fill_blocks(void *user, size_t first, size_t end) {
    const fill_job *job = user;
    bool plain = job->from.col == 1;
    for (size_t block = first; block < end; block++) {
        size_t k = (plain ? block / job->groups : block % job->bands) * FILL;
        size_t col = (plain ? block % job->groups : block / job->bands) * FILL;
        right_part part = {k, kernel_min(job->depth - k, FILL), col, kernel_min(job->cols - col, FILL)};
        _Alignas(KERNEL_LINE) float spare[FILL * FILL];
        float *to = (float *)matrix_from(job->to, k, col).data, *panel = job->to.panel ? to : spare;
        size_t stride = job->to.panel ? job->to.panel : FILL * KERNEL_PANEL;
        right_fetch_view(job->kernels, job->from, part, panel, stride);
        for (size_t j = 0; j < part.cols; j += KERNEL_PANEL, panel += stride) {
            round_to_dtype(job->kernels, job->rounding, panel, panel, part.depth * KERNEL_PANEL);
            for (size_t i = 0; !job->to.panel && i < part.depth; i++)
                memcpy(to + i * job->to.row + j, panel + i * KERNEL_PANEL, KERNEL_LINE);
        }
    }
}

void matrix_fill(drover_context *ctx, matrix_view to, matrix_view from, size_t depth, size_t cols,
                 drover_dtype rounding) {
    size_t bands = (depth + FILL - 1) / FILL, groups = (cols + FILL - 1) / FILL;
    if (!context_failed(ctx))
        context_for(ctx, bands * groups, FILL * FILL, fill_blocks,
                    &(fill_job){&ctx->kernels, to, from, depth, cols, bands, groups, rounding});
}
