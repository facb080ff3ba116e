/* The LSTM cell, and what it takes to run one along sequences. */
#include "engine/ops/nets.h"
#include "engine/ops/tape.h"

#include <assert.h>
#include <string.h>

/* What the backward pass keeps of a row, each `width` long: the gates once activated, and tanh of the cell.
 */
enum { INPUT, FORGET, CANDIDATE, OUTPUT, SQUASHED, KEPT };

typedef struct {
    tensor *gates, *cell;
    float *kept;

    const kernel_set *kernels;
    size_t width;
    float_rows gate_values, cell_values;
    float_rows y, gate_grad, cell_grad; /* y is dy in the backward pass */
} lstm_cell;

static void cell_rows(void *user, size_t first, size_t end) {
    const lstm_cell *op = user;
    const kernel_set *kernels = op->kernels;
    size_t n = op->width;
    for (size_t row = first; row < end; row++) {
        float *kept = op->kept + row * KEPT * n;
        float *h = float_row(op->y, row), *c = h + n;
        for (size_t gate = INPUT; gate <= OUTPUT; gate++)
            kernels->activate(gate == CANDIDATE ? KERNEL_TANH : KERNEL_SIGMOID,
                              float_row(op->gate_values, row) + gate * n, kept + gate * n, n);
        kernels->times(kept + FORGET * n, float_row(op->cell_values, row), c, n);
        kernels->times(kept + INPUT * n, kept + CANDIDATE * n, h, n);
        kernels->add(c, h, c, n);
        kernels->activate(KERNEL_TANH, c, kept + SQUASHED * n, n);
        kernels->times(kept + OUTPUT * n, kept + SQUASHED * n, h, n);
    }
}

static void cell_backward_rows(void *user, size_t first, size_t end) {
    const lstm_cell *op = user;
    size_t n = op->width;
    for (size_t row = first; row < end; row++) {
        const float *kept = op->kept + row * KEPT * n;
        const float *dy = float_row(op->y, row), *before = float_row(op->cell_values, row);
        float *gates = float_row(op->gate_grad, row), *cell = float_row(op->cell_grad, row);
#pragma omp simd
        for (size_t j = 0; j < n; j++) {
            float i = kept[INPUT * n + j], f = kept[FORGET * n + j], g = kept[CANDIDATE * n + j];
            float o = kept[OUTPUT * n + j], squashed = kept[SQUASHED * n + j];
            float dc = dy[n + j] + dy[j] * o * (1 - squashed * squashed);
            gates[INPUT * n + j] = dc * g * i * (1 - i);
            gates[FORGET * n + j] = dc * before[j] * f * (1 - f);
            gates[CANDIDATE * n + j] = dc * i * (1 - g * g);
            gates[OUTPUT * n + j] = dy[j] * squashed * o * (1 - o);
            cell[j] = dc * f;
        }
    }
}

static void cell_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    lstm_cell op = *(const lstm_cell *)saved;
    op.y = (float_rows){dy, y->cols};
    op.cell_values = tensor_input(ctx, op.cell);
    op.gate_grad = (float_rows){tape_buffer(ctx, y->rows, op.gates->cols), op.gates->cols};
    op.cell_grad = (float_rows){tape_buffer(ctx, y->rows, op.width), op.width};
    if (context_failed(ctx))
        return;
    context_for(ctx, y->rows, 8 * op.width, cell_backward_rows, &op);
    tape_give(ctx, op.gates, op.gate_grad.data);
    tape_give(ctx, op.cell, op.cell_grad.data);
    tape_release(ctx, dy, y->rows, y->cols);
}

tensor *nets_lstm_cell(drover_context *ctx, tensor *gates, tensor *cell) {
    if (context_failed(ctx))
        return tensor_failed(ctx);
    assert(gates->rows == cell->rows && gates->cols == 4 * cell->cols);
    lstm_cell op = {.gates = gates, .cell = cell, .kernels = &ctx->kernels, .width = cell->cols};
    tensor *y = tensor_new(ctx, gates->dtype, cell->rows, 2 * op.width);
    op.kept =
        (ctx->recording ? step_alloc : context_scratch)(ctx, cell->rows, KEPT * op.width * sizeof(float));
    if (tape_wants(ctx, gates) || tape_wants(ctx, cell))
        tape_record(ctx, y, cell_backward, &op, sizeof op);
    op.gate_values = tensor_input(ctx, gates);
    op.cell_values = tensor_input(ctx, cell);
    op.y = tensor_output(ctx, y);
    if (!context_failed(ctx))
        context_for(ctx, y->rows, 20 * op.width, cell_rows, &op);
    return tensor_commit(ctx, y, op.y);
}

/* ---- Sequences ---- */

tensor *nets_zeros(drover_context *ctx, drover_dtype dtype, size_t rows, size_t cols) {
    tensor *y = tensor_new(ctx, dtype, rows, cols);
    if (!context_failed(ctx))
        memset(y->data, 0, rows * cols * drover_dtype_size(dtype));
    return y;
}

typedef struct {
    tensor *const *parts;
    size_t count;
} row_stack;

static void stack_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    const row_stack *op = saved;
    for (size_t i = 0, row = 0; i < op->count; row += op->parts[i++]->rows)
        tape_add(ctx, op->parts[i], dy + row * y->cols);
    tape_release(ctx, dy, y->rows, y->cols);
}

tensor *nets_stack_rows(drover_context *ctx, tensor *const *parts, size_t count) {
    if (context_failed(ctx))
        return tensor_failed(ctx);
    size_t rows = 0;
    bool wanted = false;
    for (size_t i = 0; i < count; i++) {
        assert(parts[i]->dtype == parts[0]->dtype && parts[i]->stride == parts[0]->cols);
        rows += parts[i]->rows;
        wanted |= tape_wants(ctx, parts[i]);
    }
    tensor *y = tensor_new(ctx, parts[0]->dtype, rows, parts[0]->cols);
    if (wanted)
        tape_record(ctx, y, stack_backward, &(row_stack){parts, count}, sizeof(row_stack));
    if (context_failed(ctx))
        return tensor_failed(ctx);
    size_t row_bytes = y->cols * drover_dtype_size(y->dtype);
    for (size_t i = 0, row = 0; i < count; row += parts[i++]->rows)
        memcpy((char *)y->data + row * row_bytes, parts[i]->data, parts[i]->rows * row_bytes);
    return y;
}
