#include "engine/ops/panels.h"

#include <string.h>

enum { FILL_BLOCK = 64, MAX_DEPTH = 512 };

panels panels_new(drover_context *ctx, void *allocate(drover_context *, size_t, size_t), size_t depth,
                  size_t cols) {
    size_t width = kernel_round_up(cols, KERNEL_PANEL);
    /* An odd number of lines spreads the panels over the cache. */
    size_t lines = depth | 1;
    return (panels){.data = allocate(ctx, lines, width * sizeof(float)),
                    .depth = depth,
                    .cols = cols,
                    .line = ctx->blas ? width : KERNEL_PANEL,
                    .panel = ctx->blas ? KERNEL_PANEL : lines * KERNEL_PANEL};
}

static float *corner(const panels *b, size_t k, size_t col) {
    return b->data + col / KERNEL_PANEL * b->panel + k * b->line;
}

/* ---- Filling ---- */

typedef struct {
    const kernel_set *kernels;
    const panels *b;
    size_t k, depth;
    matrix_view from;
    drover_dtype rounding;
    size_t bands, groups; /* of FILL_BLOCK rows, and of as many columns */
} fill_job;

static void fetch_lines(const fill_job *job, size_t k, size_t depth, size_t col, float *lines) {
    size_t cols = kernel_min(job->b->cols - col, KERNEL_PANEL);
    const float *from = job->from.data + k * job->from.row + col * job->from.col;
    if (job->from.col != 1) {
        const float *columns[KERNEL_PANEL];
        for (size_t j = 0; j < KERNEL_PANEL; j++)
            columns[j] = from + kernel_min(j, cols - 1) * job->from.col;
        job->kernels->transpose(columns, depth, lines);
    } else if (cols == KERNEL_PANEL) {
        for (size_t i = 0; i < depth; i++)
            memcpy(lines + i * KERNEL_PANEL, from + i * job->from.row, KERNEL_LINE);
    } else {
        memset(lines, 0, depth * KERNEL_LINE);
        for (size_t i = 0; i < depth; i++)
            memcpy(lines + i * KERNEL_PANEL, from + i * job->from.row, cols * sizeof *from);
    }
    round_to_dtype(job->kernels, job->rounding, lines, lines, depth * KERNEL_PANEL);
}

/* Blocks are numbered in the order of the source's memory. */
static void fill_blocks(void *user, size_t first, size_t end) {
    const fill_job *job = user;
    const panels *b = job->b;
    bool plain = job->from.col == 1;
    for (size_t block = first; block < end; block++) {
        size_t k = (plain ? block / job->groups : block % job->bands) * FILL_BLOCK;
        size_t start = (plain ? block % job->groups : block / job->bands) * FILL_BLOCK;
        size_t depth = kernel_min(job->depth - k, FILL_BLOCK);
        for (size_t col = start; col < kernel_min(start + FILL_BLOCK, b->cols); col += KERNEL_PANEL) {
            _Alignas(KERNEL_LINE) float lines[FILL_BLOCK * KERNEL_PANEL];
            float *to = corner(b, job->k + k, col);
            fetch_lines(job, k, depth, col, b->line == KERNEL_PANEL ? to : lines);
            for (size_t i = 0; b->line != KERNEL_PANEL && i < depth; i++)
                memcpy(to + i * b->line, lines + i * KERNEL_PANEL, KERNEL_LINE);
        }
    }
}

void panels_fill(drover_context *ctx, const panels *b, size_t k, size_t depth, matrix_view from,
                 drover_dtype rounding) {
    size_t bands = (depth + FILL_BLOCK - 1) / FILL_BLOCK;
    size_t groups = (b->cols + FILL_BLOCK - 1) / FILL_BLOCK;
    if (!context_failed(ctx))
        context_for(ctx, bands * groups, FILL_BLOCK * FILL_BLOCK, fill_blocks,
                    &(fill_job){&ctx->kernels, b, k, depth, from, rounding, bands, groups});
}

/* ---- Multiplying ---- */

static kernel_prefetch locate(const panels *b, size_t k, size_t depth, size_t col, size_t col_end) {
    size_t cols = kernel_min(col_end - col, MATMUL_BLOCK_COLS);
    if (k == b->depth)
        return (kernel_prefetch){0};
    return (kernel_prefetch){(const char *)corner(b, k, col), (cols + KERNEL_PANEL - 1) / KERNEL_PANEL,
                             kernel_min(depth, b->depth - k) * KERNEL_LINE, b->panel * sizeof(float)};
}

static void multiply_native(const kernel_set *kernels, const panels *b, const panels_product *p) {
    size_t col_end = p->col + p->cols;
    for (size_t col = p->col; col < col_end; col += MATMUL_BLOCK_COLS) {
        for (size_t done = 0; done < p->depth; done += MAX_DEPTH) {
            kernel_product part = {.m = p->rows,
                                   .n = kernel_min(col_end - col, MATMUL_BLOCK_COLS),
                                   .k = kernel_min(p->depth - done, MAX_DEPTH),
                                   .a = p->a.data + done * p->a.col,
                                   .a_row = p->a.row,
                                   .a_step = p->a.col,
                                   .b = corner(b, p->k + done, col),
                                   .b_panel = b->panel * sizeof(float),
                                   .b_step = KERNEL_LINE,
                                   .c = p->c.data + (col - p->col),
                                   .c_row = p->c.stride,
                                   .accumulate = p->accumulate || done > 0};
            if (done + part.k < p->depth)
                part.prefetch = locate(b, p->k + done + part.k, part.k, col, col_end);
            else if (col + part.n < col_end)
                part.prefetch = locate(b, p->k, part.k, col + part.n, col_end);
            else /* The caller most likely goes on downwards. */
                part.prefetch = locate(b, p->k + p->depth, part.k, p->col, col_end);
            kernels->multiply[KERNEL_F32](&part);
        }
    }
}

void panels_multiply(const drover_context *ctx, const panels *b, const panels_product *product) {
    if (!ctx->blas) {
        multiply_native(&ctx->kernels, b, product);
        return;
    }
    matrix_view a = product->a;
    ctx->blas->sgemm(BLAS_ROW_MAJOR, a.col == 1 ? BLAS_PLAIN : BLAS_TRANSPOSED, BLAS_PLAIN,
                     (int)product->rows, (int)product->cols, (int)product->depth, 1, a.data,
                     (int)(a.row * a.col), corner(b, product->k, product->col), (int)b->line,
                     product->accumulate ? 1.0F : 0.0F, product->c.data, (int)product->c.stride);
}
