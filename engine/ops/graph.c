/* <drover/tensor.h>: the ops, with errors where they would assert. */
#include <drover/tensor.h>

#include "common/text.h"
#include "engine/kernels/float_mode.h"
#include "engine/ops/tape.h"

#include <string.h>

void drover_graph_begin(drover_context *context, bool training) {
    step_begin(context, training);
}

drover_status drover_graph_status(const drover_context *context, drover_error *err) {
    return step_status(context, err);
}

drover_tensor *drover_tensor_from(drover_context *context, drover_dtype dtype, const void *values,
                                  size_t rows, size_t cols) {
    size_t size = drover_dtype_size(dtype);
    if ((size_t)dtype > DROVER_DTYPE_INT32 || rows == 0 || cols == 0 || cols > SIZE_MAX / sizeof(float))
        return GRAPH_REFUSE(context, "there is no tensor of %zu by %zu in %s", rows, cols,
                            drover_dtype_name(dtype));
    tensor *t = tensor_new(context, dtype, rows, cols);
    if (!context_failed(context))
        memcpy(t->data, values, rows * cols * size);
    return t;
}

drover_dtype drover_tensor_dtype(const drover_tensor *t) {
    return t->dtype;
}

size_t drover_tensor_rows(const drover_tensor *t) {
    return t->rows;
}

size_t drover_tensor_cols(const drover_tensor *t) {
    return t->cols;
}

const void *drover_tensor_row(const drover_tensor *t, size_t row) {
    return row < t->rows ? (const char *)t->data + row * t->stride * drover_dtype_size(t->dtype) : NULL;
}

static double value_at(const drover_context *ctx, const tensor *t, size_t index) {
    float widened = 0;
    switch (t->dtype) {
    case DROVER_DTYPE_FP32: return ((const float *)t->data)[index];
    case DROVER_DTYPE_INT8: return ((const int8_t *)t->data)[index];
    case DROVER_DTYPE_UINT8: return ((const uint8_t *)t->data)[index];
    case DROVER_DTYPE_INT32: return ((const int32_t *)t->data)[index];
    default: ctx->kernels.widen(dtype_form(t->dtype), (const uint16_t *)t->data + index, &widened, 1);
    }
    return widened;
}

void drover_tensor_read(drover_context *context, const drover_tensor *t, float *values) {
    FLOAT_DEFAULTS;
    if (dtype_is_floating(t->dtype)) {
        tensor_read(context, t, values);
        return;
    }
    /* No op returns integers, so they are dense. */
    for (size_t i = 0; i < t->rows * t->cols && !context_failed(context); i++)
        values[i] = (float)value_at(context, t, i);
}

void drover_tensor_print(const drover_context *context, const drover_tensor *t, FILE *to) {
    FLOAT_DEFAULTS;
    fprintf(to, "%s [", drover_dtype_name(t->dtype));
    for (size_t row = 0; row < t->rows; row++) {
        fputs(row ? ", [" : "[", to);
        for (size_t col = 0; col < t->cols; col++) {
            char text[TEXT_NUMBER_BYTES];
            double value = value_at(context, t, row * t->stride + col);
            fprintf(to, "%s%s", col ? ", " : "",
                    dtype_is_floating(t->dtype) ? text_from_float((float)value, text)
                                                : text_from_double(value, text));
        }
        fputc(']', to);
    }
    fputs("]\n", to);
}

drover_tensor *drover_tensor_cast(drover_context *context, drover_tensor *x, drover_dtype dtype) {
    FLOAT_DEFAULTS;
    if (context_failed(context))
        return tensor_failed(context);
    if (!dtype_is_floating(dtype))
        return GRAPH_REFUSE(context, "a result cannot be %s: cast to fp32, bf16 or fp16",
                            drover_dtype_name(dtype));
    if (dtype_is_floating(x->dtype))
        return ops_cast(context, x, dtype);
    tensor *y = tensor_new(context, dtype, x->rows, x->cols);
    float_rows values = tensor_output(context, y);
    drover_tensor_read(context, x, values.data);
    return tensor_commit(context, y, values);
}

/* Gives an integer operand the result's type; the ops widen the others themselves. */
static tensor *operand(drover_context *ctx, tensor *x, const tensor *other) {
    if (x->rows != other->rows || x->cols != other->cols)
        return GRAPH_REFUSE(ctx, "the operands differ in shape: %zu by %zu, and %zu by %zu", x->rows, x->cols,
                            other->rows, other->cols);
    return dtype_is_floating(x->dtype)
               ? x
               : drover_tensor_cast(ctx, x, drover_dtype_promote(x->dtype, other->dtype));
}

drover_tensor *drover_tensor_add(drover_context *context, drover_tensor *a, drover_tensor *b) {
    FLOAT_DEFAULTS;
    tensor *first = operand(context, a, b);
    return ops_add(context, first, operand(context, b, a));
}

drover_tensor *drover_tensor_multiply(drover_context *context, drover_tensor *a, drover_tensor *b) {
    FLOAT_DEFAULTS;
    tensor *first = operand(context, a, b);
    return ops_gate(context, first, operand(context, b, a), OPS_IDENTITY);
}

drover_tensor *drover_tensor_scale(drover_context *context, drover_tensor *x, float factor) {
    FLOAT_DEFAULTS;
    return ops_scale(context, operand(context, x, x), factor);
}
