/* A frozen linear layer with its LoRA branches. The branches' second factors, the bias, the activation and
 * the residual are applied to each block of the product while it is in the cache. */
#include "engine/ops/dropout.h"
#include "engine/tensor/matmul/matmul.h"
#include "engine/tensor/packed_layout.h"

#include <assert.h>

enum { BRANCHES = 2 };

typedef struct {
    ops_lora lora;
    bool drops;
    float *low;      /* [rows, rank]: scale * A dropout(x) */
    float *low_grad; /* [rows, rank]: the gradient of A dropout(x) */
} branch;

typedef struct {
    tensor *x, *residual;
    const packed *weight;
    const float *bias;
    kernel_activation activation;
    branch branches[BRANCHES];
    size_t branch_count;
    float *before; /* [rows, out]: what the activation was given, if the backward pass needs it */
    bool trains;   /* a gradient flows through the product, and not only to the residual */

    const kernel_set *kernels;
    float_rows c, residual_values;
    float *masked; /* a block for each thread */
} linear;

static float_rows corner(float_rows rows, const matmul_block *block) {
    return (float_rows){float_row(rows, block->row) + block->col, rows.stride};
}

/* What the branch's first factor multiplies. A dropped-out copy is cheaper to make again than to keep. */
static float_rows branch_input(drover_context *ctx, const branch *b, const tensor *x, float_rows values) {
    if (!b->drops)
        return values;
    float_rows dropped = {context_scratch(ctx, x->rows, x->cols * sizeof(float)), x->cols};
    dropout_rows(ctx, &b->lora.dropout, values, dropped, x->rows, x->cols);
    return dropped;
}

/* scale * a[rows, k] b[k, rank], into `out`. */
static void project_down(drover_context *ctx, const ops_lora *lora, float_rows a, size_t rows, size_t k,
                         matrix_view b, float *out) {
    matmul(ctx, &(matmul_args){.m = rows,
                               .n = lora->rank,
                               .k = k,
                               .a = matrix_plain(a.data, a.stride),
                               .b = b,
                               .c = {out, lora->rank}});
    if (!context_failed(ctx))
        ctx->kernels.scale(out, lora->scale, out, rows * lora->rank);
}

/* ---- Backward ---- */

static void activation_backward_rows(void *user, size_t first, size_t end) {
    const linear *op = user;
    float *dy = float_row(op->c, first);
    op->kernels->activate_backward(op->activation, op->before + first * op->c.stride, dy, dy,
                                   (end - first) * op->c.stride);
}

typedef struct {
    const float *transposed; /* [rank, out] */
    float *grad;             /* [out, rank] */
    size_t out, rank;
} factor_grad;

static void add_transposed_block(void *user, const matmul_block *block) {
    const factor_grad *job = user;
    for (size_t j = block->col; j < block->col + block->cols; j++)
        for (size_t r = block->row; r < block->row + block->rows; r++)
            job->grad[j * job->rank + r] += job->transposed[r * job->out + j];
}

static void factors_backward(drover_context *ctx, const linear *op, const branch *b, const float *dy) {
    size_t rows = op->x->rows;
    size_t rank = b->lora.rank;
    size_t out = op->weight->out;
    /* B's gradient is made transposed, which puts its long side along the vectors. */
    float *transposed = context_scratch(ctx, rank, out * sizeof(float));
    matmul(ctx, &(matmul_args){.m = rank,
                               .n = out,
                               .k = rows,
                               .a = matrix_transposed(b->low, rank),
                               .b = matrix_plain(dy, out),
                               .c = {transposed, out},
                               .finish = add_transposed_block,
                               .user = &(factor_grad){transposed, b->lora.b_grad, out, rank}});
    float_rows input = branch_input(ctx, b, op->x, tensor_input(ctx, op->x));
    matmul(ctx, &(matmul_args){.m = rank,
                               .n = op->x->cols,
                               .k = rows,
                               .a = matrix_transposed(b->low_grad, rank),
                               .b = matrix_plain(input.data, input.stride),
                               .c = {b->lora.a_grad, op->x->cols},
                               .accumulate = true});
}

static void finish_backward_block(void *user, const matmul_block *block) {
    const linear *op = user;
    float_rows dx = corner(op->c, block);
    for (const branch *b = op->branches; b < op->branches + op->branch_count; b++) {
        float_rows to = dx;
        if (b->drops)
            to = (float_rows){op->masked + block->thread * MATMUL_BLOCK_ROWS * MATMUL_BLOCK_COLS,
                              MATMUL_BLOCK_COLS};
        matmul_block_product(op->kernels, block, (float_rows){b->low_grad, b->lora.rank},
                             matrix_plain(b->lora.a, op->x->cols), b->lora.rank, to, !b->drops);
        for (size_t i = 0; b->drops && i < block->rows; i++) {
            op->kernels->dropout(float_row(to, i), float_row(to, i), block->cols, block->col,
                                 dropout_key(&b->lora.dropout, block->row + i), b->lora.dropout.rate);
            op->kernels->add(float_row(dx, i), float_row(to, i), float_row(dx, i), block->cols);
        }
    }
}

static void product_backward(drover_context *ctx, linear *op, float *dy) {
    tensor *x = op->x;
    size_t out = op->weight->out;
    for (branch *b = op->branches; b < op->branches + op->branch_count; b++) {
        if (!x->needs_grad && !b->lora.a_grad)
            continue;
        b->low_grad = context_scratch(ctx, x->rows, b->lora.rank * sizeof(float));
        project_down(ctx, &b->lora, (float_rows){dy, out}, x->rows, out,
                     matrix_plain(b->lora.b, b->lora.rank), b->low_grad);
        if (b->lora.a_grad)
            factors_backward(ctx, op, b, dy);
    }
    if (!x->needs_grad)
        return;
    op->masked = context_scratch(ctx, ctx->threads, sizeof(float) * MATMUL_BLOCK_ROWS * MATMUL_BLOCK_COLS);
    op->c = (float_rows){tape_buffer(ctx, x->rows, x->cols), x->cols};
    matmul(ctx, &(matmul_args){.m = x->rows,
                               .n = x->cols,
                               .k = out,
                               .a = matrix_plain(dy, out),
                               .weights = op->weight,
                               .backward = true,
                               .c = op->c,
                               .finish = finish_backward_block,
                               .user = op});
    tape_give(ctx, x, op->c.data);
}

static void linear_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    linear op = *(const linear *)saved;
    if (op.before) {
        tape_add(ctx, op.residual, dy);
        op.residual = NULL;
        op.c = (float_rows){dy, y->cols};
        context_for(ctx, y->rows, 4 * y->cols, activation_backward_rows, &op);
    }
    if (op.trains && y->rows > 0)
        product_backward(ctx, &op, dy);
    if (op.residual)
        tape_give(ctx, op.residual, dy);
    else
        tape_release(ctx, dy, y->rows, y->cols);
}

/* ---- Forward ---- */

static void finish_block(void *user, const matmul_block *block) {
    const linear *op = user;
    float_rows c = corner(op->c, block);
    for (const branch *b = op->branches; b < op->branches + op->branch_count; b++)
        matmul_block_product(op->kernels, block, (float_rows){b->low, b->lora.rank},
                             matrix_transposed(b->lora.b, b->lora.rank), b->lora.rank, c, true);
    op->kernels->finish(&(kernel_finish){
        .rows = block->rows,
        .cols = block->cols,
        .c = c.data,
        .c_row = c.stride,
        .before = op->before ? corner((float_rows){op->before, c.stride}, block).data : NULL,
        .bias = op->bias ? op->bias + block->col : NULL,
        .residual = op->residual ? corner(op->residual_values, block).data : NULL,
        .residual_row = op->residual_values.stride,
        .activation = op->activation,
    });
}

static void add_branch(drover_context *ctx, linear *op, const ops_lora *lora, float_rows x) {
    if (lora->rank == 0)
        return;
    assert(!lora->a_grad == !lora->b_grad);
    branch *b = &op->branches[op->branch_count++];
    bool trains = ctx->recording && lora->a_grad;
    *b = (branch){.lora = *lora, .drops = dropout_is_on(ctx, &lora->dropout)};
    b->low = (trains ? step_alloc : context_scratch)(ctx, op->x->rows, lora->rank * sizeof(float));
    project_down(ctx, lora, branch_input(ctx, b, op->x, x), op->x->rows, op->x->cols,
                 matrix_transposed(lora->a, op->x->cols), b->low);
    op->trains |= trains;
}

tensor *ops_linear(drover_context *ctx, tensor *x, const ops_linear_args *args) {
    if (context_failed(ctx))
        return tensor_failed(ctx);
    const packed *weight = args->weight;
    linear op = {.x = x,
                 .residual = args->residual,
                 .weight = weight,
                 .bias = args->bias,
                 .activation = (kernel_activation)args->activation,
                 .trains = tape_wants(ctx, x),
                 .kernels = &ctx->kernels};
    assert(x->cols == weight->in);
    drover_dtype dtype = drover_dtype_promote(x->dtype, weight->activations);
    if (op.residual) {
        assert(op.residual->rows == x->rows && op.residual->cols == weight->out);
        dtype = drover_dtype_promote(dtype, op.residual->dtype);
        op.residual_values = tensor_input(ctx, op.residual);
    }
    tensor *y = tensor_new(ctx, dtype, x->rows, weight->out);
    float_rows values = tensor_input(ctx, x);
    op.c = tensor_output(ctx, y);
    add_branch(ctx, &op, &args->frozen, values);
    add_branch(ctx, &op, &args->trainable, values);
    if (op.trains && op.activation != KERNEL_IDENTITY)
        op.before = step_alloc(ctx, x->rows, weight->out * sizeof(float));
    if (op.trains || tape_wants(ctx, op.residual))
        tape_record(ctx, y, linear_backward, &op, sizeof op);
    matmul(ctx, &(matmul_args){.m = x->rows,
                               .n = weight->out,
                               .k = weight->in,
                               .a = matrix_plain(values.data, values.stride),
                               .weights = weight,
                               .c = op.c,
                               .finish = finish_block,
                               .user = &op});
    return tensor_commit(ctx, y, op.c);
}
