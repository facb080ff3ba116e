#include "engine/tensor/context.h"
#include "engine/tensor/dtype.h"

#include <assert.h>
#include <string.h>

tensor *tensor_failed(drover_context *ctx) {
    assert(context_failed(ctx));
    context_drop_scratch(ctx);
    ctx->nothing = (tensor){0};
    return &ctx->nothing;
}

static tensor *tensor_from(drover_context *ctx, tensor value) {
    tensor *t = step_alloc(ctx, 1, sizeof *t);
    if (!t)
        return tensor_failed(ctx);
    *t = value;
    return t;
}

tensor *tensor_new(drover_context *ctx, drover_dtype dtype, size_t rows, size_t cols) {
    void *data = step_alloc(ctx, rows, cols * drover_dtype_size(dtype));
    return tensor_from(ctx,
                       (tensor){.dtype = dtype, .rows = rows, .cols = cols, .stride = cols, .data = data});
}

tensor *tensor_wrap(drover_context *ctx, const float *data, float *grad, size_t rows, size_t cols) {
    return tensor_from(ctx, (tensor){.dtype = DROVER_DTYPE_FP32,
                                     .rows = rows,
                                     .cols = cols,
                                     .stride = cols,
                                     .data = (void *)data,
                                     .needs_grad = grad && ctx->recording,
                                     .grad = grad});
}

static tensor *view(drover_context *ctx, tensor *t, size_t offset, size_t rows, size_t cols) {
    return tensor_from(ctx, (tensor){.dtype = t->dtype,
                                     .rows = rows,
                                     .cols = cols,
                                     .stride = t->stride,
                                     .data = (char *)t->data + offset * drover_dtype_size(t->dtype),
                                     .needs_grad = t->needs_grad,
                                     .base = t->base ? t->base : t,
                                     .offset = t->offset + offset});
}

tensor *tensor_columns(drover_context *ctx, tensor *t, size_t first, size_t count) {
    if (context_failed(ctx))
        return tensor_failed(ctx);
    assert(first + count <= t->cols);
    return view(ctx, t, first, t->rows, count);
}

tensor *tensor_rows(drover_context *ctx, tensor *t, size_t first, size_t count) {
    if (context_failed(ctx))
        return tensor_failed(ctx);
    assert(first + count <= t->rows);
    return view(ctx, t, first * t->stride, count, t->cols);
}

tensor *tensor_reshape(drover_context *ctx, tensor *t, size_t cols) {
    if (context_failed(ctx))
        return tensor_failed(ctx);
    assert(t->stride == t->cols && t->rows * t->cols % cols == 0);
    tensor *reshaped = view(ctx, t, 0, t->rows * t->cols / cols, cols);
    reshaped->stride = reshaped->cols;
    return reshaped;
}

/* ---- To and from fp32 ---- */

typedef struct {
    const kernel_set *kernels;
    const tensor *t;
    float_rows values;
} conversion;

static void read_rows(void *user, size_t first, size_t end) {
    const conversion *job = user;
    const tensor *t = job->t;
    for (size_t row = first; row < end; row++) {
        if (t->dtype == DROVER_DTYPE_FP32)
            memcpy(float_row(job->values, row), (float *)t->data + row * t->stride, t->cols * sizeof(float));
        else
            job->kernels->widen(dtype_form(t->dtype), (uint16_t *)t->data + row * t->stride,
                                float_row(job->values, row), t->cols);
    }
}

static void narrow_rows(void *user, size_t first, size_t end) {
    const conversion *job = user;
    const tensor *t = job->t;
    for (size_t row = first; row < end; row++)
        job->kernels->narrow(dtype_form(t->dtype), float_row(job->values, row),
                             (uint16_t *)t->data + row * t->stride, t->cols);
}

void tensor_read(drover_context *ctx, const tensor *t, float *out) {
    if (!context_failed(ctx))
        context_for(ctx, t->rows, t->cols, read_rows, &(conversion){&ctx->kernels, t, {out, t->cols}});
}

float_rows tensor_output(drover_context *ctx, const tensor *t) {
    if (t->dtype == DROVER_DTYPE_FP32)
        return (float_rows){t->data, t->stride};
    return (float_rows){context_scratch(ctx, t->rows, t->cols * sizeof(float)), t->cols};
}

float_rows tensor_input(drover_context *ctx, const tensor *t) {
    float_rows values = tensor_output(ctx, t);
    if (t->dtype != DROVER_DTYPE_FP32)
        tensor_read(ctx, t, values.data);
    return values;
}

tensor *tensor_write(drover_context *ctx, tensor *t, float_rows values) {
    if (t->dtype != DROVER_DTYPE_FP32)
        context_for(ctx, t->rows, t->cols, narrow_rows, &(conversion){&ctx->kernels, t, values});
    return t;
}

tensor *tensor_commit(drover_context *ctx, tensor *t, float_rows values) {
    if (context_failed(ctx))
        return tensor_failed(ctx);
    tensor_write(ctx, t, values);
    context_drop_scratch(ctx);
    return t;
}

void round_to_dtype(const kernel_set *kernels, drover_dtype dtype, const float *x, float *y, size_t n) {
    enum { PIECE = 256 };
    if (dtype == DROVER_DTYPE_FP32) {
        if (x != y)
            memcpy(y, x, n * sizeof *x);
        return;
    }
    for (size_t i = 0; i < n; i += PIECE) {
        uint16_t halves[PIECE];
        kernels->narrow(dtype_form(dtype), x + i, halves, kernel_min(n - i, PIECE));
        kernels->widen(dtype_form(dtype), halves, y + i, kernel_min(n - i, PIECE));
    }
}

/* ---- Reusing a step's memory ---- */

step_mark step_get_mark(const drover_context *ctx) {
    return ctx->step.top;
}

typedef struct {
    const char *from;
    char *to;
    size_t from_stride, row_bytes;
} row_copy;

static void copy_rows(void *user, size_t first, size_t end) {
    const row_copy *job = user;
    for (size_t row = first; row < end; row++)
        memcpy(job->to + row * job->row_bytes, job->from + row * job->from_stride, job->row_bytes);
}

tensor *step_keep(drover_context *ctx, step_mark mark, tensor *keep) {
    if (ctx->recording || context_failed(ctx))
        return keep;
    if (!keep) {
        stack_release(&ctx->step, mark);
        return NULL;
    }
    /* By way of scratch, because the new place may overlap the old one. */
    tensor old = *keep;
    size_t size = drover_dtype_size(old.dtype);
    char *spare = context_scratch(ctx, old.rows, old.cols * size);
    if (!spare)
        return tensor_failed(ctx);
    context_for(ctx, old.rows, old.cols, copy_rows,
                &(row_copy){old.data, spare, old.stride * size, old.cols * size});
    stack_release(&ctx->step, mark);
    tensor *kept = tensor_new(ctx, old.dtype, old.rows, old.cols);
    context_for(ctx, kept->rows, old.cols, copy_rows,
                &(row_copy){spare, kept->data, old.cols * size, old.cols * size});
    context_drop_scratch(ctx);
    return kept;
}
