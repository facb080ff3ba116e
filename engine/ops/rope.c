/* Rotary position embeddings. */
#include "engine/kernels/portable_math.h"
#include "engine/ops/tape.h"

#include <assert.h>
#include <string.h>

typedef struct {
    const rope_table *table;
    const uint32_t *positions, *row_lengths;
    float *angles;
} angle_job;

static void angle_rows(void *user, size_t first, size_t end) {
    const angle_job *job = user;
    const rope_table *table = job->table;
    size_t half = table->size / 2;
    for (size_t row = first; row < end; row++) {
        bool is_long = table->long_frequencies && job->row_lengths[row] > table->short_length;
        const float *frequencies = is_long ? table->long_frequencies : table->frequencies;
        float *out = job->angles + row * table->size;
        for (size_t i = 0; i < half; i++) {
            /* Rounded to fp32, as it was when the model was trained. */
            float angle = (float)job->positions[row] * frequencies[i];
            out[i] = (float)portable_cos(angle) * table->scale;
            out[half + i] = (float)portable_sin(angle) * table->scale;
        }
    }
}

tensor *ops_rope_angles(drover_context *ctx, const rope_table *table, const uint32_t *positions,
                        const uint32_t *row_lengths, size_t count) {
    enum { SINE_COST = 64 };
    assert(table->size % 2 == 0);
    tensor *angles = tensor_new(ctx, DROVER_DTYPE_FP32, count, table->size);
    context_for(ctx, angles->rows, SINE_COST * angles->cols, angle_rows,
                &(angle_job){table, positions, row_lengths, angles->data});
    return angles;
}

typedef struct {
    tensor *x;
    const tensor *angles;
    size_t head_size;

    const kernel_set *kernels;
    float direction;
    float_rows from, to;
} rope;

static void rotate_rows(void *user, size_t first, size_t end) {
    const rope *op = user;
    size_t turned = op->angles->cols;
    for (size_t row = first; row < end; row++) {
        const float *angles = (const float *)op->angles->data + row * op->angles->stride;
        if (turned < op->head_size && op->from.data != op->to.data) /* the rest of each head passes through */
            memcpy(float_row(op->to, row), float_row(op->from, row), op->x->cols * sizeof(float));
        for (size_t col = 0; col < op->x->cols; col += op->head_size)
            op->kernels->rotate(float_row(op->from, row) + col, angles, op->direction,
                                float_row(op->to, row) + col, turned / 2);
    }
}

static void rope_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    rope op = *(const rope *)saved;
    op.direction = -1;
    op.from = op.to = (float_rows){dy, y->cols};
    context_for(ctx, y->rows, y->cols, rotate_rows, &op);
    tape_give(ctx, op.x, dy);
}

tensor *ops_rope(drover_context *ctx, tensor *x, tensor *angles, size_t head_size) {
    tensor *y = tensor_new(ctx, x->dtype, x->rows, x->cols);
    rope op = {x, angles, head_size, &ctx->kernels, 1, tensor_input(ctx, x), tensor_output(ctx, y)};
    if (tape_wants(ctx, x))
        tape_record(ctx, y, rope_backward, &op, sizeof op);
    if (context_failed(ctx))
        return tensor_failed(ctx);
    assert(angles->dtype == DROVER_DTYPE_FP32 && angles->rows == x->rows && x->cols % head_size == 0 &&
           angles->cols <= head_size);
    context_for(ctx, x->rows, x->cols, rotate_rows, &op);
    return tensor_commit(ctx, y, op.to);
}
