#include "engine/models/load.h"

#include "common/error.h"

#include <stdlib.h>

/* Rows of the slice as it is stored: outputs, or for Conv1D inputs. */
static drover_status read_rows(void *user, size_t first, size_t count, float *values, drover_error *err) {
    const stored_slice *slice = user;
    if (slice->conv1d)
        return weights_read_columns(slice->stored, slice->tensor, first, count, slice->first, slice->count,
                                    values, err);
    return weights_read_f32(slice->stored, slice->tensor, slice->first + first, count, values, err);
}

drover_status load_values(const stored_slice *slice, float *values, drover_error *err) {
    size_t inputs = slice->tensor->rows;
    if (!slice->conv1d && slice->first >= slice->tensor->rows)
        return DROVER_OK;
    if (!slice->conv1d)
        return read_rows((void *)slice, 0, kernel_min(slice->count, slice->tensor->rows - slice->first),
                         values, err);
    float *stored = malloc(PACKED_PIECE * slice->count * sizeof *stored);
    drover_status status = stored ? DROVER_OK : error_memory(err);
    for (size_t first = 0; status == DROVER_OK && first < inputs; first += PACKED_PIECE) {
        size_t count = kernel_min(inputs - first, PACKED_PIECE);
        status = read_rows((void *)slice, first, count, stored, err);
        for (size_t row = 0; status == DROVER_OK && row < slice->count; row++)
            for (size_t col = 0; col < count; col++)
                values[row * inputs + first + col] = stored[col * slice->count + row];
    }
    free(stored);
    return status;
}

drover_status load_parameter(drover_context *ctx, const weights *stored, drover_precision precision,
                             parameter *p, size_t first, drover_error *err) {
    size_t rows = parameter_held_rows(p);
    stored_slice slice = {stored, weights_find(stored, p->stored_name), p->conv1d, first,
                          p->is_vector ? p->cols : rows};
    p->activations = precision_activations(precision);
    if (p->values) {
        p->rounding = precision_format(precision, p->role)->storage;
        /* Without loss scaling, fp16 would round a small gradient to nothing. */
        p->fp32_backward = p->rounding == DROVER_DTYPE_FP16;
        return load_values(&slice, p->values, err);
    }
    TRY(packed_create(rows, p->cols, precision, p->role, &p->packed, err));
    return packed_load(ctx, p->packed, p->conv1d, read_rows, &slice, err);
}
