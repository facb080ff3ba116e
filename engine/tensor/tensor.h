/* Tensors, and the life of a step.
 *
 * A tensor is a matrix, [tokens, channels] in a transformer. Every tensor, and all that an op
 * allocates, belongs to the context and lasts until the next step_begin. That memory is kept, so a
 * step that is no larger than an earlier one allocates nothing.
 *
 * The context keeps its first error. From then on ops do nothing and return an empty tensor, never
 * NULL, so a model is a list of ops with one step_status before any result is read. A shape that
 * does not fit is the caller's bug, and asserts.
 */
#ifndef DROVER_ENGINE_TENSOR_TENSOR_H
#define DROVER_ENGINE_TENSOR_TENSOR_H

#include <drover/context.h>

#include <stdint.h>

typedef struct tensor tensor;
struct tensor {
    drover_dtype dtype;
    size_t rows, cols;
    size_t stride; /* elements from one row to the next, in data and grad alike */
    void *data;

    bool needs_grad;
    float *grad;   /* always fp32; NULL until something flows into it */
    tensor *base;  /* of a view: the tensor whose data and gradient it shares */
    size_t offset; /* of a view: in elements from the start of `base` */
};

/* Frees the last step's tensors and forgets its error. With `record`, ops that depend on something
 * trainable go on the tape and dropout is on. */
void step_begin(drover_context *ctx, bool record);
drover_status step_status(const drover_context *ctx, drover_error *err);

/* Uninitialised memory with the life of a tensor, aligned to 64 bytes. NULL fails the step. */
void *step_alloc(drover_context *ctx, size_t count, size_t size);

typedef struct {
    size_t chunk, used;
} step_mark;

/* Inference reuses one layer's memory for the next: step_keep frees all that was made since the mark
 * but `keep` (which may be NULL), and returns its new address. While recording it does nothing. */
step_mark step_get_mark(const drover_context *ctx);
tensor *step_keep(drover_context *ctx, step_mark mark, tensor *keep);

/* Dense and uninitialised. */
tensor *tensor_new(drover_context *ctx, drover_dtype dtype, size_t rows, size_t cols);

/* Borrows dense fp32 values. Unless `grad` is NULL, the backward pass adds the tensor's gradient to it. */
tensor *tensor_wrap(drover_context *ctx, const float *data, float *grad, size_t rows, size_t cols);

/* Views, which copy nothing: the q, k and v of a fused projection, or one time step. */
tensor *tensor_columns(drover_context *ctx, tensor *t, size_t first, size_t count);
tensor *tensor_rows(drover_context *ctx, tensor *t, size_t first, size_t count);
/* The same values in rows of another length. `t` is dense. */
tensor *tensor_reshape(drover_context *ctx, tensor *t, size_t cols);

/* Copies the values out, densely and as fp32. Does nothing once the step has failed. */
void tensor_read(drover_context *ctx, const tensor *t, float *out);

#endif
