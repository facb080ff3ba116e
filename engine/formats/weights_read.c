#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "engine/formats/directory.h"
#include "engine/kernels/half.h"

/* Loads the stretch of storage that the rows touch, and picks their elements out of it. */
static drover_status read_strided(const stored_tensor *stored, size_t first_row, size_t rows, char *out,
                                  drover_error *err) {
    const weights_tensor *tensor = &stored->tensor;
    size_t width = weights_dtype_size(tensor->dtype);
    uint64_t span = 1 + (rows - 1) * stored->stride[0];
    for (int i = 1; i < tensor->rank; i++)
        span += (tensor->shape[i] - 1) * stored->stride[i];
    char *stretch = malloc(span * width);
    if (!stretch)
        return error_memory(err);
    uint64_t start = stored->offset + first_row * stored->stride[0] * width;
    drover_status status = source_read(stored->source, stored->entry, start, stretch, span * width, err);

    size_t index[WEIGHTS_MAX_RANK] = {0};
    uint64_t at = 0;
    for (size_t i = 0; status == DROVER_OK && i < rows * tensor->row_elements; i++) {
        memcpy(out + i * width, stretch + at * width, width);
        int axis = tensor->rank - 1;
        for (; axis > 0 && ++index[axis] == tensor->shape[axis]; axis--) {
            at -= (tensor->shape[axis] - 1) * stored->stride[axis];
            index[axis] = 0;
        }
        at += stored->stride[axis];
    }
    free(stretch);
    return status;
}

drover_status weights_read_raw(const weights *w, const weights_tensor *tensor, size_t first_row, size_t rows,
                               void *out, drover_error *err) {
    assert(weights_at(w, weights_index(w, tensor)) == tensor);
    assert(first_row <= tensor->rows && rows <= tensor->rows - first_row);
    (void)w;
    if (tensor->dtype == WEIGHTS_OTHER)
        return error_set(err, DROVER_ERROR_INPUT, "%s: tensor %s is %s, which Drover does not read",
                         tensor->file, tensor->name, tensor->dtype_name);
    const stored_tensor *stored = (const stored_tensor *)tensor;
    size_t row_bytes = tensor->row_elements * weights_dtype_size(tensor->dtype);
    if (rows == 0 || row_bytes == 0)
        return DROVER_OK;
    drover_status status =
        stored->strided ? read_strided(stored, first_row, rows, out, err)
                        : source_read(stored->source, stored->entry, stored->offset + first_row * row_bytes,
                                      out, rows * row_bytes, err);
    return status == DROVER_OK ? DROVER_OK : error_wrap(err, "%s: tensor %s", tensor->file, tensor->name);
}

enum { BLOCK = 512 };

typedef union {
    uint16_t u16[BLOCK];
    double f64[BLOCK];
    int64_t i64[BLOCK];
    int32_t i32[BLOCK];
    int16_t i16[BLOCK];
    int8_t i8[BLOCK];
    uint8_t u8[BLOCK];
} block;

static void widen_block(weights_dtype dtype, const block *in, size_t count, float *out) {
#define EACH(value)                                                                                          \
    for (size_t i = 0; i < count; i++)                                                                       \
    out[i] = (value)
    switch (dtype) {
    case WEIGHTS_BF16: EACH(bf16_widen(in->u16[i])); break;
    case WEIGHTS_F16: EACH(fp16_widen(in->u16[i])); break;
    case WEIGHTS_F64: EACH((float)in->f64[i]); break;
    case WEIGHTS_I64: EACH((float)in->i64[i]); break;
    case WEIGHTS_I32: EACH((float)in->i32[i]); break;
    case WEIGHTS_I16: EACH((float)in->i16[i]); break;
    case WEIGHTS_I8: EACH((float)in->i8[i]); break;
    default: EACH((float)in->u8[i]); break;
    }
#undef EACH
}

static drover_status read_raw_columns(const weights *w, const weights_tensor *tensor, size_t first_row,
                                      size_t rows, size_t first_col, size_t cols, char *out,
                                      drover_error *err) {
    if (cols == tensor->row_elements)
        return weights_read_raw(w, tensor, first_row, rows, out, err);
    const stored_tensor *stored = (const stored_tensor *)tensor;
    size_t width = weights_dtype_size(tensor->dtype), row_bytes = tensor->row_elements * width;
    if (stored->source->remote) {
        remote_runs runs = {stored->offset + first_row * row_bytes + first_col * width, row_bytes,
                            cols * width, rows};
        return source_read_runs(stored->source, runs, out, err) == DROVER_OK
                   ? DROVER_OK
                   : error_wrap(err, "%s: tensor %s", tensor->file, tensor->name);
    }
    char *whole = malloc(rows * row_bytes);
    drover_status status =
        whole ? weights_read_raw(w, tensor, first_row, rows, whole, err) : error_memory(err);
    for (size_t row = 0; status == DROVER_OK && row < rows; row++)
        memcpy(out + row * cols * width, whole + row * row_bytes + first_col * width, cols * width);
    free(whole);
    return status;
}

drover_status weights_read_columns(const weights *w, const weights_tensor *tensor, size_t first_row,
                                   size_t rows, size_t first_col, size_t cols, float *out,
                                   drover_error *err) {
    assert(first_col + cols <= tensor->row_elements);
    size_t width = weights_dtype_size(tensor->dtype), count = rows * cols;
    if (width == 0 || count == 0)
        return weights_read_raw(w, tensor, first_row, 0, out, err);
    if (tensor->dtype == WEIGHTS_F32)
        return read_raw_columns(w, tensor, first_row, rows, first_col, cols, (char *)out, err);
    /* Narrow types are read into the end of `out`, which the widened values reach only once it is used up. */
    bool in_place = width <= sizeof *out;
    char *raw = in_place ? (char *)out + count * (sizeof *out - width) : malloc(count * width);
    if (!raw)
        return error_memory(err);
    drover_status status = read_raw_columns(w, tensor, first_row, rows, first_col, cols, raw, err);
    for (size_t at = 0; status == DROVER_OK && at < count; at += BLOCK) {
        size_t part = count - at < BLOCK ? count - at : BLOCK;
        block copy;
        memcpy(&copy, raw + at * width, part * width);
        widen_block(tensor->dtype, &copy, part, out + at);
    }
    if (!in_place)
        free(raw);
    return status;
}

drover_status weights_read_f32(const weights *w, const weights_tensor *tensor, size_t first_row, size_t rows,
                               float *out, drover_error *err) {
    return weights_read_columns(w, tensor, first_row, rows, 0, tensor->row_elements, out, err);
}
