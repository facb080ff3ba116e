/* The inside of a context, for those who write ops. Only the thread that called the op allocates. */
#ifndef DROVER_ENGINE_TENSOR_CONTEXT_H
#define DROVER_ENGINE_TENSOR_CONTEXT_H

#include "common/error.h"
#include "engine/kernels/kernels.h"
#include "engine/tensor/blas.h"
#include "engine/tensor/pool.h"
#include "engine/tensor/stack.h"

/* engine/ops/tape.h gives these their meaning. A step starts with neither. */
typedef struct {
    struct tape_node *last;
    struct tape_spare *spares;
} tape_state;

struct drover_context {
    kernel_set kernels;
    const blas_library *blas; /* NULL on the native back end */
    unsigned threads;
    pool *pool;

    memory_stack step;    /* tensors and the tape */
    memory_stack scratch; /* lasts for one op */
    bool recording;
    tape_state tape;
    drover_error error;
    tensor nothing; /* stands for every result after an error */
};

static inline bool context_failed(const drover_context *ctx) {
    return ctx->error.status != DROVER_OK;
}

/* Uninitialised memory until the op ends, aligned to 64 bytes. NULL fails the step. */
void *context_scratch(drover_context *ctx, size_t count, size_t size);
void context_drop_scratch(drover_context *ctx);

typedef void context_range_fn(void *user, size_t first, size_t end);

/* Covers [0, count) with ranges: on several threads if that pays, when an item is about `item_values`
 * floats of work. The result must not depend on where the ranges part. */
void context_for(drover_context *ctx, size_t count, size_t item_values, context_range_fn *run, void *user);

/* ---- Tensors as fp32, whatever their type ---- */

typedef struct {
    float *data;
    size_t stride;
} float_rows;

static inline float *float_row(float_rows rows, size_t index) {
    return rows.data + index * rows.stride;
}

/* The tensor's own memory if it is fp32, else a widened copy in scratch. */
float_rows tensor_input(drover_context *ctx, const tensor *t);
/* Where to compute a new tensor's values: its own memory if it is fp32, else scratch. */
float_rows tensor_output(drover_context *ctx, const tensor *t);
/* Rounds what was written to tensor_output into `t`, and returns `t`. */
tensor *tensor_write(drover_context *ctx, tensor *t, float_rows values);
/* Ends an op: does that, and drops the scratch. */
tensor *tensor_commit(drover_context *ctx, tensor *t, float_rows values);

/* What an op returns once the step has failed. Drops the scratch. */
tensor *tensor_failed(drover_context *ctx);

/* Fails the step with an input error, unless it has failed already. Evaluates to the empty tensor. */
#define GRAPH_REFUSE(ctx, ...)                                                                               \
    (context_failed(ctx) ? (void)0 : error_write(&(ctx)->error, DROVER_ERROR_INPUT, __VA_ARGS__),            \
     tensor_failed(ctx))

/* Rounds fp32 values to those that `dtype` has. May work in place. */
void round_to_dtype(const kernel_set *kernels, drover_dtype dtype, const float *x, float *y, size_t n);

#endif
