#include "engine/models/model.h"

#include <stdlib.h>
#include <string.h>

/* ---- Loading ---- */

typedef struct {
    const weights *stored;
    const weights_tensor *part;
} matrix_source;

static drover_status read_rows(void *user, size_t first, size_t count, float *values, drover_error *err) {
    const matrix_source *source = user;
    return weights_read_f32(source->stored, source->part, first, count, values, err);
}

static drover_status load_tensor(const drover_model *model, const weights *stored, const spec_tensor *wanted,
                                 model_tensor *loaded, drover_error *err) {
    matrix_source source = {stored, weights_find(stored, wanted->stored_name)};
    if (wanted->in == 0) {
        loaded->vector = malloc(wanted->out * sizeof *loaded->vector);
        return loaded->vector ? read_rows(&source, 0, wanted->out, loaded->vector, err) : error_memory(err);
    }
    TRY(packed_create(wanted->out, wanted->in, model->precision, wanted->role, &loaded->matrix, err));
    return packed_load(model->ctx, loaded->matrix, wanted->conv1d, read_rows, &source, err);
}

static drover_status load_weights(drover_model *model, const weights *stored, drover_error *err) {
    const model_spec *spec = model->spec;
    model->tensors = calloc(spec->tensor_count, sizeof *model->tensors);
    model->adapters.branches = calloc(spec->info.module_count, sizeof *model->adapters.branches);
    if (!model->tensors || !model->adapters.branches)
        return error_memory(err);
    for (size_t i = 0; i < spec->tensor_count; i++)
        TRY(load_tensor(model, stored, &spec->tensors[i], &model->tensors[i], err));
    return DROVER_OK;
}

drover_status drover_model_open(drover_context *context, const drover_files *files,
                                drover_precision precision, drover_model **model, drover_error *err) {
    *model = NULL;
    drover_model *made = calloc(1, sizeof *made);
    if (!made)
        return error_memory(err);
    weights *stored = NULL;
    drover_status status = spec_read(files, &made->spec, &stored, err);
    if (status == DROVER_OK) {
        made->ctx = context;
        made->precision = drover_precision_resolve(precision, made->spec->info.stored_dtype);
        status = load_weights(made, stored, err);
    }
    weights_close(stored);
    if (status == DROVER_OK)
        *model = made;
    else
        drover_model_close(made);
    return status;
}

void drover_model_close(drover_model *model) {
    if (!model)
        return;
    for (size_t i = 0; model->tensors && i < model->spec->tensor_count; i++) {
        packed_free(model->tensors[i].matrix);
        free(model->tensors[i].vector);
    }
    free(model->tensors);
    free(model->adapters.branches);
    free(model->adapters.frozen_values);
    spec_free(model->spec);
    free(model);
}

void model_detach(drover_model *model) {
    model_branches *branches = model->adapters.branches;
    memset(branches, 0, model->spec->info.module_count * sizeof *branches);
    free(model->adapters.frozen_values);
    model->adapters = (model_adapters){.branches = branches};
}

const drover_model_info *drover_model_get_info(const drover_model *model) {
    return &model->spec->info;
}

size_t drover_model_label_count(const drover_model *model) {
    const model_dense *out = &model->adapters.head_out;
    return out->weight ? out->out : model->spec->info.label_count;
}

/* ---- Checks ---- */

drover_status model_check_lm_head(const drover_model *model, drover_error *err) {
    const model_spec *spec = model->spec;
    if (spec->info.kind != DROVER_MODEL_DECODER)
        return error_input(err,
                           "a %s model only classifies; predicting tokens needs a decoder, such as GPT-2",
                           spec->info.family);
    if (!spec->lm_head)
        return error_input(err,
                           "the model cannot predict tokens: its weights hold a classifier and no lm_head");
    return DROVER_OK;
}

drover_status model_check_classifier(const drover_model *model, drover_error *err) {
    if (drover_model_label_count(model) == 0)
        return error_input(err, "neither the model nor its adapter has a classification head");
    return DROVER_OK;
}

drover_status model_check_tokens(const drover_model *model, const int32_t *tokens, size_t count,
                                 drover_error *err) {
    uint32_t vocab_size = model->spec->info.vocab_size;
    for (size_t i = 0; i < count; i++)
        if (tokens[i] < 0 || (uint32_t)tokens[i] >= vocab_size)
            return error_input(err, "token %d is outside the model's vocabulary of %u", tokens[i],
                               vocab_size);
    return DROVER_OK;
}

static drover_status check_row(const drover_model *model, const drover_example *row, drover_error *err) {
    const model_spec *spec = model->spec;
    if (row->length == 0)
        return error_input(err, "it has no tokens");
    if (row->length > spec->info.max_positions)
        return error_input(err, "it has %u tokens, and the model takes at most %u", row->length,
                           spec->info.max_positions);
    TRY(model_check_tokens(model, row->tokens, row->length, err));
    if (spec->info.kind != DROVER_MODEL_ENCODER_DECODER)
        return DROVER_OK;
    for (uint32_t i = 0; i < row->length; i++)
        if (row->tokens[i] == spec->pooled_token)
            return DROVER_OK;
    return error_input(err, "it has no end-of-sequence token, which is where BART's head reads");
}

drover_status model_check_rows(const drover_model *model, const drover_example *rows, size_t count,
                               drover_error *err) {
    for (size_t i = 0; i < count; i++)
        if (check_row(model, &rows[i], err) != DROVER_OK)
            return count > 1 ? error_wrap(err, "row %zu of %zu", i + 1, count) : error_wrap(err, "the input");
    return DROVER_OK;
}
