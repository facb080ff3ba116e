/* The eager tape, and what it takes to write an op, in this folder or outside it.
 *
 * Forward: return tensor_failed if the step has failed; make the result; take tensor_input and
 * tensor_output; tape_record if an input needs a gradient; check for failure once more; compute; and
 * return tensor_commit. elementwise.c has the shortest examples.
 *
 * Backward: the op is handed its result's gradient, `dy`, which is dense fp32 and the op's own to
 * overwrite, give away or release. Most ops work in place and give it to their input, so a backward
 * pass circulates a few buffers that stay in the cache. An op with several results makes one tensor
 * and returns views of it.
 */
#ifndef DROVER_ENGINE_OPS_TAPE_H
#define DROVER_ENGINE_OPS_TAPE_H

#include "engine/ops/ops.h"
#include "engine/tensor/context.h"

/* Not called if no gradient reached `y`. The scratch is dropped after it. */
typedef void tape_backward_fn(drover_context *ctx, const void *saved, const tensor *y, float *dy);

/* True if the step records and `t`, which may be NULL, needs a gradient. */
static inline bool tape_wants(const drover_context *ctx, const tensor *t) {
    return ctx->recording && t && t->needs_grad;
}

/* The same of a parameter. */
static inline bool tape_trains(const drover_context *ctx, const parameter *p) {
    return ctx->recording && p && p->gradient;
}

/* Marks `y` as needing a gradient, and copies `saved` for `backward`. */
void tape_record(drover_context *ctx, tensor *y, tape_backward_fn *backward, const void *saved, size_t size);

/* An uninitialised buffer for a gradient; NULL fails the step. One that is never released is only not reused.
 */
float *tape_buffer(drover_context *ctx, size_t rows, size_t cols);
void tape_release(drover_context *ctx, float *buffer, size_t rows, size_t cols);

/* Both add a dense gradient of t's shape to t's, if it needs one. tape_give also takes the buffer over. */
void tape_add(drover_context *ctx, tensor *t, const float *grad);
void tape_give(drover_context *ctx, tensor *t, float *grad);

/* t's gradient, to be added to in place: zeros at first. May fail the step. */
float_rows tape_grad(drover_context *ctx, tensor *t);

/* The gradients of y = x W' + bias, for each that trains: dW += dy' x, and d bias += the sum of dy's rows. */
void tape_add_weight(drover_context *ctx, const parameter *weight, float_rows dy, float_rows x, size_t rows,
                     drover_dtype rounding);
void tape_add_bias(drover_context *ctx, const parameter *bias, float_rows dy, size_t rows);

#endif
