/* Points a model's layers at adapters' values. */
#include "engine/lora/adapter.h"

#include "engine/kernels/float_mode.h"
#include "engine/lora/embeddings/embeddings.h"
#include "engine/models/model.h"

#include <stdlib.h>

static drover_status check_adapter(const drover_model *model, const drover_adapter *adapter,
                                   drover_error *err) {
    TRY(adapter_check_fit(adapter, model->spec, err));
    if (!adapter->lm_head_marks)
        return DROVER_OK;
    const drover_model_info *info = &model->spec->info;
    float *row = malloc(info->hidden_size * sizeof *row);
    drover_status status = row ? DROVER_OK : error_memory(err);
    for (size_t token = 0; status == DROVER_OK && token < info->vocab_size; token++) {
        parameter_get_row(model->spec->lm_head->weight, token, row);
        status = parameter_status(model->spec->lm_head->weight, err);
        if (status == DROVER_OK)
            status = adapter_check_lm_head_row(adapter, token, row, info->hidden_size, err);
    }
    free(row);
    return status;
}

/* Makes `p` a parameter of the adapter's values, and a member of `trained` unless that is NULL. */
static const parameter *point(parameter *p, float *values, size_t rows, size_t cols, parameter_set *trained) {
    *p = (parameter){.rows = rows, .cols = cols, .values = values};
    if (trained)
        parameter_set_add(trained, p);
    return p;
}

static void point_at_head(model_head_part *to, const drover_adapter *adapter, const adapter_dense *part,
                          parameter_set *trained) {
    *to = (model_head_part){0};
    if (part->name)
        to->layer.weight =
            point(&to->weight, adapter->values + part->weight_offset, part->out, part->in, trained);
    if (part->has_bias)
        to->layer.bias = point(&to->bias, adapter->values + part->bias_offset, 1, part->out, trained);
}

static void point_at(drover_model *model, const drover_adapter *adapter, parameter_set *trained) {
    for (size_t i = 0; i < drover_adapter_module_count(adapter); i++) {
        const adapter_module *module = &adapter_modules(adapter)[i];
        linear_layer *linear = &model->spec->linears[spec_find_module(model->spec, module->name)];
        ops_lora *branch = trained ? &linear->trainable : &linear->frozen;
        *branch = (ops_lora){.scale = module->scale, .dropout = trained ? adapter->dropout : 0};
        point(&branch->a, adapter_a(adapter, module), module->rank, module->in, trained);
        point(&branch->b, adapter_b(adapter, module), module->out, module->rank, trained);
    }
    trained = adapter_head_trains(adapter) ? trained : NULL;
    point_at_head(&model->head_dense, adapter, &adapter->head.dense, trained);
    point_at_head(&model->head_out, adapter, &adapter->head.out, trained);
}

/* Gives the adapter's new rows the values of those in use. */
static drover_status start_embeddings(const drover_model *model, drover_adapter *adapter, drover_error *err) {
    if (adapter->resized)
        return error_input(
            err, "the adapter cannot train on: it holds resized embeddings that modules_to_save does "
                 "not name; merge it, and train from the merged model");
    if (adapter->tied && spec_is_tied(model->spec) && model->lm_head->weight != model->tokens)
        return error_input(err, EMBEDDINGS_UNTIED);
    TRY(embeddings_start(adapter, ADAPTER_TOKENS, model->tokens, err));
    return model->lm_head ? embeddings_start(adapter, ADAPTER_LM_HEAD, model->lm_head->weight, err)
                          : DROVER_OK;
}

/* Puts the adapter's rows over those in use, as `patches`. */
static drover_status point_at_embeddings(drover_model *model, const drover_adapter *adapter,
                                         parameter *patches, parameter_set *trained, drover_error *err) {
    TRY(embeddings_check_set(adapter, err));
    const parameter *in_use[] = {model->tokens, model->lm_head ? model->lm_head->weight : NULL};
    for (size_t which = 0; which < ADAPTER_EMBEDDINGS; which++) {
        const adapter_embedding *own = &adapter->embeddings[which];
        const parameter *under = in_use[which];
        if (!own->name || !under)
            continue;
        TRY(embedding_check_gaps(own, parameter_height(under), err));
        parameter *patch = &patches[which];
        in_use[which] =
            point(patch, adapter_embedding_values(adapter, which), own->rows, adapter->width, trained);
        patch->activations = under->activations;
        patch->padding = under->padding;
        patch->under = own->ids ? under : NULL;
        patch->ids = own->ids;
    }
    model->tokens = in_use[ADAPTER_TOKENS];
    model->spec->info.vocab_size = (uint32_t)parameter_height(model->tokens);
    const parameter *output = in_use[embeddings_source(adapter, ADAPTER_LM_HEAD, spec_is_tied(model->spec))];
    if (model->lm_head && output != model->lm_head->weight) {
        model->patched_lm_head = (linear_layer){.weight = output};
        model->lm_head = &model->patched_lm_head;
    }
    return DROVER_OK;
}

/* The model takes over the sum's values, and the memory that holds its ids. */
static drover_status attach_frozen(drover_model *model, const drover_adapter *const *frozen, size_t count,
                                   drover_error *err) {
    drover_adapter *sum;
    TRY(adapter_concat(frozen, count, &sum, err));
    point_at(model, sum, NULL);
    drover_status status = point_at_embeddings(model, sum, model->frozen_embeddings, NULL, err);
    model->frozen_values = sum->values;
    model->frozen_memory = sum->memory;
    sum->values = NULL;
    sum->memory = (arena){0};
    drover_adapter_free(sum);
    return status;
}

static drover_status attach_trainable(drover_model *model, drover_adapter *adapter, drover_error *err) {
    TRY(start_embeddings(model, adapter, err));
    size_t count = drover_adapter_trainable_parameters(adapter);
    model->adapter = (parameter_set){.values = adapter->values, count, count - adapter_bias_count(adapter)};
    point_at(model, adapter, &model->adapter);
    return point_at_embeddings(model, adapter, model->trainable_embeddings, &model->adapter, err);
}

static drover_status attach(drover_model *model, const drover_adapter *const *frozen, size_t frozen_count,
                            drover_adapter *trainable, drover_error *err) {
    size_t count = frozen_count + (trainable != NULL);
    for (size_t i = 0; i < count; i++) {
        const drover_adapter *adapter = i < frozen_count ? frozen[i] : trainable;
        TRY(check_adapter(model, adapter, err));
        for (size_t j = 0; j < count; j++)
            TRY(embeddings_check_lm_head(adapter, j < frozen_count ? frozen[j] : trainable,
                                         spec_is_tied(model->spec), err));
    }
    if (frozen_count > 0)
        TRY(attach_frozen(model, frozen, frozen_count, err));
    return trainable ? attach_trainable(model, trainable, err) : DROVER_OK;
}

drover_status drover_model_attach(drover_model *model, const drover_adapter *const *frozen,
                                  size_t frozen_count, drover_adapter *trainable, drover_error *err) {
    FLOAT_DEFAULTS;
    if (model->base.values)
        return error_input(err, "a model whose own weights train takes no adapter");
    model_detach(model);
    for (size_t i = 0; !trainable && i < model->spec->parameter_count; i++)
        packed_drop_transposed(model->spec->parameters[i].packed);
    drover_status status = attach(model, frozen, frozen_count, trainable, err);
    if (status != DROVER_OK)
        model_detach(model);
    return status;
}
