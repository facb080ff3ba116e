/* What can be said of a model without loading it. */
#include "engine/models/batch.h"

#include <stdlib.h>

drover_status drover_model_describe(const drover_files *files, drover_model_info **info, drover_error *err) {
    model_spec *spec;
    *info = NULL;
    TRY(spec_read(files, &spec, NULL, err));
    *info = &spec->info;
    return DROVER_OK;
}

void drover_model_info_free(drover_model_info *info) {
    spec_free((model_spec *)info);
}

/* ---- Memory ---- */

/* The values that one layer makes for a token: the output of each linear layer, and about as much again
 * from the norms, activations and attention between them. */
static uint64_t layer_values(const drover_model_info *info) {
    uint64_t outputs = 0;
    for (size_t i = 0; i < info->module_count; i++)
        if (info->modules[i].layer >= 0)
            outputs += info->modules[i].out;
    return 2 * outputs / info->layers;
}

static uint64_t at_most(uint64_t value, uint64_t limit) {
    return value < limit ? value : limit;
}

/* A pass takes whole rows, and runs over its share by at most half of one. */
uint64_t drover_training_tokens(uint64_t micro_batch_tokens, uint64_t longest_row) {
    uint64_t most = BATCH_PASS_TOKENS + (longest_row + 1) / 2;
    return at_most(micro_batch_tokens, most > longest_row ? most : longest_row);
}

uint64_t drover_model_memory_bytes(const drover_model_info *info, drover_precision precision, uint64_t tokens,
                                   bool training) {
    enum { LOGIT_ROWS = 96, OVERHEAD_BYTES = 32 << 20 };
    const model_spec *spec = spec_of(info);
    precision = drover_precision_resolve(precision, info->stored_dtype);
    uint64_t bytes = OVERHEAD_BYTES;
    for (const spec_tensor *t = spec->tensors; t < spec->tensors + spec->tensor_count; t++)
        bytes += t->in ? packed_bytes(t->out, t->in, precision, t->role) : t->out * sizeof(float);

    uint64_t values;
    if (training)
        values = tokens * layer_values(info) * (info->layers + 2);
    else
        values = (at_most(tokens, info->max_positions) + BATCH_PASS_TOKENS) * layer_values(info);
    if (spec->lm_head)
        values += at_most(tokens, LOGIT_ROWS) * info->vocab_size;
    if (spec->lm_head && !training) {
        const spec_attention *attention = &spec->body.layers[0].self;
        values += 2 * tokens * info->layers * attention->kv_heads * attention->head_size;
    }
    return bytes + values * sizeof(float);
}

/* ---- Untrained tokens ---- */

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
        size_t rows = at_most(head->rows - first, PIECE_ROWS);
        status = weights_read_f32(stored, head, first, rows, piece, err);
        for (size_t i = 0; status == DROVER_OK && i < rows; i++)
            *count += first + i != token && is_twin(row, piece + i * width, width, limit);
    }
    free(row);
    return status;
}

drover_status drover_model_count_twin_tokens(const drover_files *files, int32_t token, size_t *count,
                                             drover_error *err) {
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
