/* Chooses the parameters that train, before the model is loaded, so that those are never packed. A new head
 * is an adapter without modules, which also tells the merge what to save. */
#include <drover/full.h>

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

/* What the loss never reaches does not train either, or weight decay would wear it away. */
static bool trains(const model_spec *spec, const parameter *p, const adapter_head *head,
                   uint32_t frozen_layers) {
    bool language = !head->out.name && spec->lm_head;
    if (is_embedding(spec, p))
        return frozen_layers == 0;
    if (is_of(p, spec->lm_head))
        return language;
    if (is_of(p, spec->classifier.out))
        return !language && !head->out.name;
    if (is_of(p, spec->classifier.dense))
        return !head->dense.name;
    return p->layer < 0 || (uint32_t)p->layer >= frozen_layers;
}

uint64_t drover_full_parameters(const drover_model_info *info, size_t label_count, uint32_t frozen_layers) {
    const model_spec *spec = spec_of(info);
    adapter_head head = label_count ? adapter_head_shape(spec, label_count) : (adapter_head){0};
    uint64_t count = label_count ? drover_head_parameters(info, label_count) : 0;
    for (const parameter *p = spec->parameters; p < spec->parameters + spec->parameter_count; p++)
        count += trains(spec, p, &head, frozen_layers) ? p->rows * p->cols : 0;
    return count;
}

uint64_t drover_full_memory_bytes(const drover_model_info *info, uint64_t parameters, uint64_t tokens) {
    /* Beside each value: AdamW's two moments, the update's gradient and a micro-batch's. */
    uint64_t logits = spec_of(info)->lm_head ? OPS_UNPACKED_LOGIT_ROWS * (uint64_t)info->vocab_size : 0;
    return drover_model_memory_bytes(info, DROVER_PRECISION_FP32, tokens, true) +
           (4 * parameters + logits) * sizeof(float);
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
    adapter_head head =
        config->head ? adapter_head_shape(spec, config->head->label_count) : (adapter_head){0};
    shape_part(&model->head_dense, &head.dense);
    shape_part(&model->head_out, &head.out);
    for (int vectors = 0; vectors <= 1; vectors++) {
        for (parameter *p = spec->parameters; p < spec->parameters + spec->parameter_count; p++)
            if (p->is_vector == vectors && trains(spec, p, &head, config->frozen_layers))
                parameter_set_add(&model->base, p);
        model_head_part *parts[] = {&model->head_dense, &model->head_out};
        for (size_t i = 0; i < ARRAY_COUNT(parts); i++)
            if (vectors ? parts[i]->layer.bias : parts[i]->layer.weight)
                parameter_set_add(&model->base, vectors ? &parts[i]->bias : &parts[i]->weight);
    }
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
    const drover_model_info *info = &model->spec->info;
    if (model->precision == DROVER_PRECISION_INT8)
        return error_input(err, "weights that train cannot be held in int8");
    if (config->frozen_layers >= info->layers + (config->head != NULL))
        return error_input(err, "%u frozen layers leave nothing to train: the model has %u",
                           config->frozen_layers, info->layers);
    choose_parameters(model, config);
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
    drover_full_model *made = calloc(1, sizeof *made);
    weights *stored = NULL;
    drover_status status =
        made ? model_create(context, files, precision, &made->model, &stored, err) : error_memory(err);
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
    copy_head(full, false);
    return merge_write(files, full->model->spec, full->head, DROVER_DTYPE_FP32, folder,
                       &(drover_merge_report){0}, err);
}
