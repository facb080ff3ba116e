/* Chooses the parameters that train, before the model is loaded, so that those are never packed. A new head
 * is an adapter without modules, which also tells the merge what to save. */
#include <drover/full.h>

#include "engine/kernels/float_mode.h"
#include "engine/lora/adapter.h"
#include "engine/lora/merge/merge.h"
#include "engine/models/model.h"

#include <stdlib.h>
#include <string.h>

struct drover_full_model {
    drover_model *model;
    drover_adapter *head;
};

static bool is_of(const parameter *p, const linear_layer *linear) {
    return linear && (p == linear->weight || p == linear->bias);
}

static bool is_embedding(const model_spec *spec, const parameter *p) {
    const spec_stack *body = &spec->body;
    const spec_relative *relative = &spec->relative;
    return p == body->tokens || p == body->positions || p == body->types || p == body->embedding_norm.gain ||
           p == body->embedding_norm.bias || p == relative->table || p == relative->norm.gain ||
           p == relative->norm.bias;
}

static adapter_head head_shape(const model_spec *spec, const drover_full_config *config) {
    return config->head ? adapter_head_shape(spec, config->head->label_count) : (adapter_head){0};
}

/* What the loss never reaches does not train either, or weight decay would wear it away. */
static bool trains(const model_spec *spec, const parameter *p, const drover_full_config *config) {
    bool language = !config->head && spec->lm_head, adds = config->added_token_count > 0;
    if (is_embedding(spec, p))
        return config->frozen_layers == 0 || (adds && p == spec->body.tokens);
    if (is_of(p, spec->lm_head))
        return language;
    if (is_of(p, spec->classifier.out))
        return !language && !config->head;
    if (is_of(p, spec->classifier.dense))
        return !head_shape(spec, config).dense.name;
    return p->layer < 0 || (uint32_t)p->layer >= config->frozen_layers;
}

/* With the added tokens. */
static size_t rows_of(const model_spec *spec, const parameter *p, const drover_full_config *config) {
    size_t rows = p->rows;
    for (size_t i = 0; (p == spec->body.tokens || is_of(p, spec->lm_head)) && i < config->added_token_count;
         i++)
        rows = (size_t)config->added_tokens[i] < rows ? rows : (size_t)config->added_tokens[i] + 1;
    return rows;
}

drover_status drover_full_parameters(const drover_model_info *info, drover_precision precision,
                                     const drover_full_config *config, uint64_t *count, drover_error *err) {
    const model_spec *spec = spec_of(info);
    precision = drover_precision_resolve(precision, info->stored_dtype);
    if (info->kind == DROVER_MODEL_ENCODER_DECODER)
        return error_input(err, "a %s model can be validated, but not trained", info->family);
    if (!precision_trains(precision))
        return error_input(err, "weights that train cannot be held in %s", drover_precision_name(precision));
    if (config->frozen_layers > info->layers)
        return error_input(err, "%u layers cannot be frozen: the model has %u", config->frozen_layers,
                           info->layers);
    if (config->frozen_layers == info->layers && !config->head)
        return error_input(err, "%u frozen layers leave nothing to train: the model has %u",
                           config->frozen_layers, info->layers);
    for (size_t i = 0; i < config->added_token_count; i++)
        if (config->added_tokens[i] < 0 ||
            (size_t)config->added_tokens[i] >= info->vocab_size + config->added_token_count)
            return error_input(err, "the added token %d leaves a gap after the model's vocabulary of %u",
                               config->added_tokens[i], info->vocab_size);
    *count = config->head ? drover_head_parameters(info, config->head->label_count) : 0;
    for (const parameter *p = spec->parameters; p < spec->parameters + spec->parameter_count; p++)
        *count += trains(spec, p, config) ? rows_of(spec, p, config) * p->cols : 0;
    return DROVER_OK;
}

uint64_t drover_full_memory_bytes(const drover_model_info *info, uint64_t parameters, uint64_t tokens) {
    /* Beside each value: AdamW's two moments, the update's gradient and a micro-batch's. */
    uint64_t logits = spec_of(info)->lm_head ? OPS_UNPACKED_LOGIT_ROWS * (uint64_t)info->vocab_size : 0;
    return drover_model_memory_bytes(info, DROVER_PRECISION_FP32, tokens, true) +
           (4 * parameters + logits) * sizeof(float);
}

drover_team_bytes drover_full_team_bytes(const drover_model_info *info, uint64_t parameters,
                                         uint64_t tokens) {
    drover_team_bytes bytes = drover_model_team_bytes(info, DROVER_PRECISION_FP32, tokens, true);
    uint64_t beside = 4 * parameters * sizeof(float);
    bytes.own += drover_full_memory_bytes(info, parameters, tokens) - beside -
                 drover_model_memory_bytes(info, DROVER_PRECISION_FP32, tokens, true);
    bytes.divided += beside;
    /* Saving gathers one whole matrix at a time, in place of a step's activations. */
    const model_spec *spec = spec_of(info);
    uint64_t idle = drover_model_team_bytes(info, DROVER_PRECISION_FP32, 0, true).own;
    for (const parameter *p = spec->parameters; p < spec->parameters + spec->parameter_count; p++) {
        uint64_t saving = idle + p->rows * p->cols * sizeof(float);
        bytes.own = saving > bytes.own ? saving : bytes.own;
    }
    return bytes;
}

static void shape_part(model_head_part *part, const adapter_dense *shape) {
    part->weight = (parameter){.rows = shape->out, .cols = shape->in};
    part->bias = (parameter){.rows = shape->has_bias, .cols = shape->out, .is_vector = true};
    part->layer =
        (linear_layer){shape->name ? &part->weight : NULL, .bias = shape->has_bias ? &part->bias : NULL};
}

/* Matrices come first, since weight decay spares norms and biases, as in transformers' Trainer. */
static void choose_parameters(drover_model *model, const drover_full_config *config) {
    const model_spec *spec = model->spec;
    adapter_head head = head_shape(spec, config);
    shape_part(&model->head_dense, &head.dense);
    shape_part(&model->head_out, &head.out);
    for (int vectors = 0; vectors <= 1; vectors++) {
        for (parameter *p = spec->parameters; p < spec->parameters + spec->parameter_count; p++)
            if (p->is_vector == vectors && trains(spec, p, config))
                parameter_set_add(&model->base, p);
        model_head_part *parts[] = {&model->head_dense, &model->head_out};
        for (size_t i = 0; i < ARRAY_COUNT(parts); i++)
            if (vectors ? parts[i]->layer.bias : parts[i]->layer.weight)
                parameter_set_add(&model->base, vectors ? &parts[i]->bias : &parts[i]->weight);
    }
}

/* An lm_head that grows but does not train needs values all the same. False if memory runs out. */
static bool add_tokens(model_spec *spec, const drover_full_config *config) {
    for (parameter *p = spec->parameters; p < spec->parameters + spec->parameter_count; p++) {
        size_t rows = rows_of(spec, p, config);
        if (rows > p->rows && !trains(spec, p, config))
            p->values = ARENA_NEW(&spec->memory, float, rows * p->cols);
        p->rows = rows;
    }
    spec->info.vocab_size = (uint32_t)spec->body.tokens->rows;
    return !spec->memory.failed;
}

/* Between the head's parameters and the adapter that stands for them. */
static void copy_head(const drover_full_model *full, bool to_model) {
    const adapter_head *head = &full->head->head;
    const model_head_part *dense = &full->model->head_dense, *out = &full->model->head_out;
    const parameter *parts[] = {&dense->weight, &dense->bias, &out->weight, &out->bias};
    const size_t offsets[] = {head->dense.weight_offset, head->dense.bias_offset, head->out.weight_offset,
                              head->out.bias_offset};
    for (size_t i = 0; head->out.name && i < ARRAY_COUNT(parts); i++) {
        float *own = parts[i]->values, *adapters = full->head->values + offsets[i];
        if (own)
            memcpy(to_model ? own : adapters, to_model ? adapters : own,
                   parts[i]->rows * parts[i]->cols * sizeof *own);
    }
}

static drover_status load(drover_full_model *full, const weights *stored, const drover_full_config *config,
                          drover_error *err) {
    drover_model *model = full->model;
    TRY(drover_full_parameters(&model->spec->info, model->precision, config, &(uint64_t){0}, err));
    choose_parameters(model, config);
    if (!add_tokens(model->spec, config))
        return error_memory(err);
    TRY(model_cut(model, err));
    model->base.team = model->team;
    if (!parameter_set_place(&model->base))
        return error_memory(err);
    TRY(model_load(model, stored, err));
    TRY(adapter_new(&full->head, err));
    if (config->head)
        TRY(drover_adapter_add_head(full->head, model, config->head, config->seed, config->stage, err));
    copy_head(full, true);
    return DROVER_OK;
}

drover_status drover_full_model_open(drover_context *context, const drover_files *files,
                                     drover_precision precision, const drover_full_config *config,
                                     drover_full_model **full, drover_error *err) {
    return drover_full_model_open_in_team(context, files, precision, config, NULL, full, err);
}

drover_status drover_full_model_open_in_team(drover_context *context, const drover_files *files,
                                             drover_precision precision, const drover_full_config *config,
                                             const drover_team *link, drover_full_model **full,
                                             drover_error *err) {
    FLOAT_DEFAULTS;
    drover_full_model *made = calloc(1, sizeof *made);
    weights *stored = NULL;
    drover_status status =
        made ? model_create(context, files, precision, link, &made->model, &stored, err) : error_memory(err);
    if (status == DROVER_OK)
        status = load(made, stored, config, err);
    weights_close(stored);
    if (status != DROVER_OK)
        drover_full_model_close(made);
    *full = status == DROVER_OK ? made : NULL;
    return status;
}

void drover_full_model_close(drover_full_model *full) {
    if (!full)
        return;
    drover_model_close(full->model);
    drover_adapter_free(full->head);
    free(full);
}

drover_model *drover_full_model_get(drover_full_model *full) {
    return full->model;
}

drover_status drover_full_model_save(drover_full_model *full, const drover_files *files, const char *folder,
                                     drover_error *err) {
    FLOAT_DEFAULTS;
    copy_head(full, false);
    return merge_write(files, full->model->spec, full->head, DROVER_DTYPE_FP32, folder,
                       &(drover_merge_report){0}, err);
}
