#include "engine/models/model.h"

#include "engine/kernels/float_mode.h"
#include "engine/models/batch.h"
#include "engine/models/load.h"
#include "engine/models/team/team.h"
#include "engine/tensor/pages.h"

#include <stdlib.h>

/* ---- Loading ---- */

drover_status model_cut(const drover_model *model, drover_error *err) {
    return !model->team || team_cut_model(model->team, model->spec) ? DROVER_OK : error_memory(err);
}

drover_status model_load(const drover_model *model, const weights *stored, drover_error *err) {
    model_spec *spec = model->spec;
    if (model->team)
        TRY(team_load_model(model->ctx, model->team, spec, model->precision, stored, err));
    for (parameter *p = spec->parameters; p < spec->parameters + spec->parameter_count; p++) {
        if (p->is_vector && !p->values && !(p->values = ARENA_NEW(&spec->memory, float, p->cols)))
            return error_memory(err);
        if (!p->cut)
            TRY(load_parameter(model->ctx, stored, model->precision, p, 0, err));
        if (p->values && !p->is_vector &&
            !parameter_fill_with_mean(p, stored_outputs(weights_find(stored, p->stored_name), p->conv1d)))
            return error_memory(err);
    }
    return team_status(model->team, err);
}

drover_status model_create(drover_context *ctx, const drover_files *files, drover_precision precision,
                           const drover_team *link, drover_model **model, weights **stored,
                           drover_error *err) {
    drover_model *made = *model = calloc(1, sizeof *made);
    if (!made)
        return error_memory(err);
    TRY(spec_read(files, &made->spec, stored, err));
    made->ctx = ctx;
    made->precision = drover_precision_resolve(precision, made->spec->info.stored_dtype);
    if (!precision_is_resolved(made->precision))
        return error_input(err, "there is no precision %d", (int)precision);
    model_detach(made);
    return link ? team_create(link, &made->team, err) : DROVER_OK;
}

drover_status drover_model_open_in_team(drover_context *context, const drover_files *files,
                                        drover_precision precision, const drover_team *link,
                                        drover_model **model, drover_error *err) {
    FLOAT_DEFAULTS;
    weights *stored = NULL;
    drover_status status = model_create(context, files, precision, link, model, &stored, err);
    if (status == DROVER_OK)
        status = model_cut(*model, err);
    if (status == DROVER_OK)
        status = model_load(*model, stored, err);
    weights_close(stored);
    if (status != DROVER_OK) {
        drover_model_close(*model);
        *model = NULL;
    }
    return status;
}

drover_status drover_model_open(drover_context *context, const drover_files *files,
                                drover_precision precision, drover_model **model, drover_error *err) {
    return drover_model_open_in_team(context, files, precision, NULL, model, err);
}

drover_status drover_model_set_team(drover_model *model, const drover_team *link, drover_error *err) {
    team *t = model->team;
    if (!t || model->base.values || !team_relink(t, link))
        return error_input(err,
                           "only a frozen model can change its team, for one of the same size whose members "
                           "have the files");
    return team_load_model(model->ctx, t, model->spec, model->precision, NULL, err);
}

void drover_model_close(drover_model *model) {
    if (!model)
        return;
    for (size_t i = 0; model->spec && i < model->spec->parameter_count; i++)
        packed_free(model->spec->parameters[i].packed);
    pages_free(model->base.values);
    free(model->frozen_values);
    arena_free(&model->frozen_memory);
    team_free(model->team);
    spec_free(model->spec);
    free(model);
}

void model_detach(drover_model *model) {
    for (size_t i = 0; i < model->spec->info.module_count; i++)
        model->spec->linears[i].frozen = model->spec->linears[i].trainable = (ops_lora){0};
    free(model->frozen_values);
    arena_free(&model->frozen_memory);
    model_spec *spec = model->spec;
    *model = (drover_model){
        model->ctx, spec, model->precision, model->team, spec->body.tokens, .lm_head = spec->lm_head};
    spec->info.vocab_size = (uint32_t)spec->body.tokens->rows;
}

const drover_model_info *drover_model_get_info(const drover_model *model) {
    return &model->spec->info;
}

size_t drover_model_label_count(const drover_model *model) {
    return model->head_out.layer.weight ? model->head_out.weight.rows : model->spec->info.label_count;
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
    if (parameter_height(model->lm_head->weight) != spec->info.vocab_size)
        return error_input(
            err, "the model cannot predict tokens: with its adapter it embeds %u, and its lm_head has %zu",
            spec->info.vocab_size, parameter_height(model->lm_head->weight));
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

static drover_status check_pair(const drover_model *model, const drover_example *pair, drover_error *err) {
    if (pair->second_start == 0 || pair->second_start >= pair->length)
        return error_input(err, "second_start does not part it into two rows");
    drover_example halves[2];
    batch_split_pair(pair, halves);
    for (size_t i = 0; i < 2; i++) {
        const char *name = i ? "rejected" : "chosen";
        if (check_row(model, &halves[i], err) != DROVER_OK)
            return error_wrap(err, "the %s row", name);
        if (batch_graded_length(&halves[i]) == 0)
            return error_input(err, "the %s row has no graded token", name);
    }
    return DROVER_OK;
}

drover_status model_check_pairs(const drover_model *model, const drover_example *pairs, size_t count,
                                drover_error *err) {
    for (size_t i = 0; i < count; i++)
        if (check_pair(model, &pairs[i], err) != DROVER_OK)
            return error_wrap(err, "pair %zu of %zu", i + 1, count);
    return DROVER_OK;
}
