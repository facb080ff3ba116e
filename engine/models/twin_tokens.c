/* Finds the tokens that a model cannot tell apart, as happens to those that it was never trained on. */
#include "engine/models/batch.h"

#include "engine/kernels/float_mode.h"

#include <stdlib.h>

enum { PIECE_ROWS = 256 };

/* Twins lie within this share of the row's length of each other. Trained rows are 10% and more apart. */
static const double TWIN_DISTANCE = 0.01;

static bool is_twin(const float *row, const float *other, size_t width, double squared_limit) {
    double squared = 0;
    for (size_t i = 0; i < width && squared <= squared_limit; i++)
        squared += ((double)row[i] - other[i]) * ((double)row[i] - other[i]);
    return squared <= squared_limit;
}

static drover_status count_twins(const weights *stored, const weights_tensor *head, size_t token,
                                 size_t *count, drover_error *err) {
    size_t width = head->row_elements;
    float *row = malloc((PIECE_ROWS + 1) * width * sizeof *row);
    if (!row)
        return error_memory(err);
    float *piece = row + width;
    drover_status status = weights_read_f32(stored, head, token, 1, row, err);
    double limit = status == DROVER_OK ? TWIN_DISTANCE * TWIN_DISTANCE * ops_sum_squares(row, width) : 0;
    for (size_t first = 0; status == DROVER_OK && first < head->rows; first += PIECE_ROWS) {
        size_t rows = head->rows - first < PIECE_ROWS ? head->rows - first : PIECE_ROWS;
        status = weights_read_f32(stored, head, first, rows, piece, err);
        for (size_t i = 0; status == DROVER_OK && i < rows; i++)
            *count += first + i != token && is_twin(row, piece + i * width, width, limit);
    }
    free(row);
    return status;
}

drover_status drover_model_count_twin_tokens(const drover_files *files, int32_t token, size_t *count,
                                             drover_error *err) {
    FLOAT_DEFAULTS;
    model_spec *spec;
    weights *stored;
    *count = 0;
    TRY(spec_read(files, &spec, &stored, err));
    drover_status status = DROVER_OK;
    if (token < 0 || (uint32_t)token >= spec->info.vocab_size)
        status = error_input(err, "%s: token %d is outside the model's vocabulary of %u",
                             drover_files_label(files), token, spec->info.vocab_size);
    else if (spec->lm_head)
        status = count_twins(stored, weights_find(stored, spec->lm_head->weight->stored_name), (size_t)token,
                             count, err);
    weights_close(stored);
    spec_free(spec);
    return status;
}
