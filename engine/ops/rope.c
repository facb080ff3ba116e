/* Rotary position embeddings. */
#include "engine/kernels/portable_math.h"
#include "engine/ops/tape.h"

#include <assert.h>

typedef struct {
    const uint32_t *positions;
    const float *frequencies;
    size_t half;
    float *angles;
} angle_job;

static void angle_rows(void *user, size_t first, size_t end) {
    const angle_job *job = user;
    for (size_t row = first; row < end; row++) {
        float *out = job->angles + row * 2 * job->half;
        for (size_t i = 0; i < job->half; i++) {
            /* Rounded to fp32, as it was when the model was trained. */
            float angle = (float)job->positions[row] * job->frequencies[i];
            out[i] = (float)portable_cos(angle);
            out[job->half + i] = (float)portable_sin(angle);
        }
    }
}

tensor *ops_rope_angles(drover_context *ctx, const uint32_t *positions, size_t count,
                        const float *frequencies, size_t head_size) {
    enum { SINE_COST = 64 };
    assert(head_size % 2 == 0);
    tensor *angles = tensor_new(ctx, DROVER_DTYPE_FP32, count, head_size);
    context_for(ctx, angles->rows, SINE_COST * head_size, angle_rows,
                &(angle_job){positions, frequencies, head_size / 2, angles->data});
    return angles;
}

typedef struct {
    tensor *x;
    const tensor *angles;

    const kernel_set *kernels;
    float direction;
    float_rows from, to;
} rope;

static void rotate_rows(void *user, size_t first, size_t end) {
    const rope *op = user;
    size_t head_size = op->angles->cols;
    for (size_t row = first; row < end; row++) {
        const float *angles = (const float *)op->angles->data + row * op->angles->stride;
        for (size_t col = 0; col < op->x->cols; col += head_size)
            op->kernels->rotate(float_row(op->from, row) + col, angles, op->direction,
                                float_row(op->to, row) + col, head_size / 2);
    }
}

static void rope_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    rope op = *(const rope *)saved;
    op.direction = -1;
    op.from = op.to = (float_rows){dy, y->cols};
    context_for(ctx, y->rows, y->cols, rotate_rows, &op);
    tape_give(ctx, op.x, dy);
}

tensor *ops_rope(drover_context *ctx, tensor *x, tensor *angles) {
    tensor *y = tensor_new(ctx, x->dtype, x->rows, x->cols);
    rope op = {x, angles, &ctx->kernels, 1, tensor_input(ctx, x), tensor_output(ctx, y)};
    if (tape_wants(ctx, x))
        tape_record(ctx, y, rope_backward, &op, sizeof op);
    if (context_failed(ctx))
        return tensor_failed(ctx);
    assert(angles->dtype == DROVER_DTYPE_FP32 && angles->rows == x->rows && x->cols % angles->cols == 0);
    context_for(ctx, x->rows, x->cols, rotate_rows, &op);
    return tensor_commit(ctx, y, op.to);
}
