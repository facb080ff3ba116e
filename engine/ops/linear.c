/* A linear layer with its LoRA branches. The branches' second factors, the bias, the activation and
 * the residual are applied to each block of the product while it is in the cache. */
#include "engine/ops/dropout.h"
#include "engine/tensor/team/team.h"

#include <assert.h>

enum { BRANCHES = 2 };

typedef struct {
    const ops_lora *lora;
    size_t rank;
    ops_dropout_args dropout;
    bool drops;
    float *low;      /* [rows, rank]: scale * A dropout(x) */
    float *low_grad; /* [rows, rank]: the gradient of A dropout(x) */
} branch;

typedef struct {
    tensor *x, *residual;
    const parameter *weight, *bias;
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
    dropout_rows(ctx, &b->dropout, values, dropped, x->rows, x->cols);
    return dropped;
}

/* out [rows, rank] = scale * a[rows, k] factor[k, rank]. */
static void project_down(drover_context *ctx, const branch *b, float_rows a, size_t rows, size_t k,
                         matrix_view factor, float *out) {
    matmul(ctx, &(matmul_args){rows, b->rank, k, matrix_plain(a.data, a.stride), .b = factor,
                               .c = {out, b->rank}});
    if (!context_failed(ctx))
        ctx->kernels.scale(out, b->lora->scale, out, rows * b->rank);
}

static drover_dtype backward_rounding(const parameter *w) {
    return w->fp32_backward ? DROVER_DTYPE_FP32 : w->rounding;
}

/* op->c = a W', or `backward`, a W. Each block is then finished while it is in the cache. */
static matmul_args product_of(linear *op, float_rows a, bool backward, matmul_finish_fn *finish) {
    const parameter *w = op->weight;
    return (matmul_args){.m = op->x->rows,
                         .n = backward ? w->cols : w->rows,
                         .k = backward ? w->rows : w->cols,
                         .a = matrix_plain(a.data, a.stride),
                         .weights = w->packed,
                         .backward = backward,
                         .b = (backward ? matrix_plain : matrix_transposed)(w->values, w->cols),
                         .rounding = backward ? backward_rounding(w) : w->rounding,
                         .c = op->c,
                         .accumulate = backward && !w->packed,
                         .short_sums = !backward && w->short_sums,
                         .finish = finish,
                         .user = op};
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
    size_t rank = b->rank;
    size_t out = op->weight->rows;
    /* B's gradient is made transposed, which puts its long side along the vectors. */
    float *transposed = context_scratch(ctx, rank, out * sizeof(float));
    matmul(ctx, &(matmul_args){.m = rank,
                               .n = out,
                               .k = rows,
                               .a = matrix_transposed(b->low, rank),
                               .b = matrix_plain(dy, out),
                               .c = {transposed, out},
                               .finish = add_transposed_block,
                               .user = &(factor_grad){transposed, b->lora->b.gradient, out, rank}});
    float_rows input = branch_input(ctx, b, op->x, tensor_input(ctx, op->x));
    tape_add_weight(ctx, &b->lora->a, (float_rows){b->low_grad, rank}, input, rows, DROVER_DTYPE_FP32);
}

static void finish_backward_block(void *user, const matmul_block *block) {
    const linear *op = user;
    float_rows dx = corner(op->c, block);
    for (const branch *b = op->branches; b < op->branches + op->branch_count; b++) {
        float_rows to = dx;
        if (b->drops)
            to = (float_rows){op->masked + block->thread * MATMUL_BLOCK_ROWS * MATMUL_BLOCK_COLS,
                              MATMUL_BLOCK_COLS};
        matmul_block_product(op->kernels, block, (float_rows){b->low_grad, b->rank},
                             matrix_plain(b->lora->a.values, op->x->cols), b->rank, to, !b->drops);
        for (size_t i = 0; b->drops && i < block->rows; i++) {
            op->kernels->dropout(float_row(to, i), float_row(to, i), block->cols, block->col,
                                 dropout_key(&b->dropout, block->row + i), b->dropout.rate);
            op->kernels->add(float_row(dx, i), float_row(to, i), float_row(dx, i), block->cols);
        }
    }
}

static void product_backward(drover_context *ctx, linear *op, float_rows dy) {
    tensor *x = op->x;
    for (branch *b = op->branches; b < op->branches + op->branch_count; b++) {
        if (!x->needs_grad && !b->lora->a.gradient)
            continue;
        b->low_grad = context_scratch(ctx, x->rows, b->rank * sizeof(float));
        project_down(ctx, b, dy, x->rows, dy.stride, matrix_plain(b->lora->b.values, b->rank), b->low_grad);
        if (b->lora->a.gradient)
            factors_backward(ctx, op, b, dy.data);
    }
    if (op->weight->gradient)
        tape_add_weight(ctx, op->weight, dy, tensor_input(ctx, x), x->rows, backward_rounding(op->weight));
    tape_add_bias(ctx, op->bias, dy, x->rows);
    if (!x->needs_grad)
        return;
    /* dx = dy W + the branches' shares. With fp32 values the sums go on from the gradient that x has. */
    op->masked = context_scratch(ctx, ctx->threads, sizeof(float) * MATMUL_BLOCK_ROWS * MATMUL_BLOCK_COLS);
    op->c =
        op->weight->packed ? (float_rows){tape_buffer(ctx, x->rows, x->cols), x->cols} : tape_grad(ctx, x);
    matmul_args product = product_of(op, dy, true, finish_backward_block);
    if (op->weight->cut)
        team_multiply(ctx, op->weight, &product);
    else
        matmul(ctx, &product);
    if (op->weight->packed)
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
        product_backward(ctx, &op, (float_rows){dy, y->cols});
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
        matmul_block_product(op->kernels, block, (float_rows){b->low, b->rank},
                             matrix_transposed(b->lora->b.values, b->rank), b->rank, c, true);
    op->kernels->finish(&(kernel_finish){
        .rows = block->rows,
        .cols = block->cols,
        .c = c.data,
        .c_row = c.stride,
        .before = op->before ? corner((float_rows){op->before, c.stride}, block).data : NULL,
        .bias = op->bias ? op->bias->values + block->col : NULL,
        .residual = op->residual ? corner(op->residual_values, block).data : NULL,
        .residual_row = op->residual_values.stride,
        .activation = op->activation,
    });
}

static void add_branch(drover_context *ctx, linear *op, const ops_linear_args *args, const ops_lora *lora,
                       float_rows x) {
    if (lora->a.rows == 0)
        return;
    branch *b = &op->branches[op->branch_count++];
    bool trains = tape_trains(ctx, &lora->a);
    *b = (branch){lora, lora->a.rows, .dropout = {lora->dropout, args->row_keys, args->layer->site}};
    b->drops = dropout_is_on(ctx, &b->dropout);
    b->low = (trains ? step_alloc : context_scratch)(ctx, op->x->rows, b->rank * sizeof(float));
    project_down(ctx, b, branch_input(ctx, b, op->x, x), op->x->rows, op->x->cols,
                 matrix_transposed(lora->a.values, op->x->cols), b->low);
    op->trains |= trains;
}

/* All but the product. Returns the result, whose values are to go to op->c. */
static tensor *begin(drover_context *ctx, tensor *x, float_rows values, const ops_linear_args *args,
                     linear *out) {
    const parameter *weight = args->layer->weight, *bias = args->layer->bias;
    linear op = {.x = x,
                 .residual = args->residual,
                 .weight = weight,
                 .bias = bias,
                 .activation = (kernel_activation)args->activation,
                 .trains = tape_wants(ctx, x) || tape_trains(ctx, weight) || tape_trains(ctx, bias),
                 .kernels = &ctx->kernels};
    assert(x->cols == weight->cols);
    drover_dtype dtype = drover_dtype_promote(x->dtype, weight->activations);
    if (op.residual) {
        assert(op.residual->rows == x->rows && op.residual->cols == weight->rows);
        dtype = drover_dtype_promote(dtype, op.residual->dtype);
        op.residual_values = tensor_input(ctx, op.residual);
    }
    tensor *y = tensor_new(ctx, dtype, x->rows, weight->rows);
    op.c = tensor_output(ctx, y);
    add_branch(ctx, &op, args, &args->layer->frozen, values);
    add_branch(ctx, &op, args, &args->layer->trainable, values);
    if (op.trains && op.activation != KERNEL_IDENTITY)
        op.before = step_alloc(ctx, x->rows, weight->rows * sizeof(float));
    if (op.trains || tape_wants(ctx, op.residual))
        tape_record(ctx, y, linear_backward, &op, sizeof op);
    *out = op;
    return y;
}

void ops_linears(drover_context *ctx, tensor *x, const ops_linear_args *args, size_t count, tensor **y) {
    linear ops[OPS_MAX_LINEARS] = {0};
    matmul_args products[OPS_MAX_LINEARS];
    assert(count > 0 && count <= OPS_MAX_LINEARS);
    float_rows values = tensor_input(ctx, x);
    size_t begun = 0;
    for (; begun < count && !context_failed(ctx); begun++) {
        assert(!args[begun].layer->weight->under);
        y[begun] = begin(ctx, x, values, &args[begun], &ops[begun]);
        products[begun] = product_of(&ops[begun], values, false, finish_block);
    }
    bool cut = begun > 0 && args->layer->weight->cut; /* A team cuts all of a layer's matrices. */
    for (size_t i = 0; cut && i < begun; i++)
        team_multiply(ctx, args[i].layer->weight, &products[i]);
    if (!cut)
        matmul_together(ctx, products, count);
    for (size_t i = 0; i < count; i++)
        y[i] = i >= begun || context_failed(ctx) ? tensor_failed(ctx) : tensor_write(ctx, y[i], ops[i].c);
    context_drop_scratch(ctx);
}

tensor *ops_linear(drover_context *ctx, tensor *x, const ops_linear_args *args) {
    if (!context_failed(ctx) && args->layer->weight->under)
        return ops_patched_linear(ctx, x, args->layer->weight);
    tensor *y;
    ops_linears(ctx, x, args, 1, &y);
    return y;
}

tensor *ops_dense(drover_context *ctx, tensor *x, const parameter *weight, const parameter *bias) {
    return ops_linear(ctx, x, &(ops_linear_args){.layer = &(linear_layer){.weight = weight, .bias = bias}});
}
