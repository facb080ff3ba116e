/* Points a model's layers at adapters' values. */
#include "engine/lora/adapter.h"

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

drover_status drover_model_attach(drover_model *model, const drover_adapter *const *frozen,
                                  size_t frozen_count, drover_adapter *trainable, drover_error *err) {
    if (model->base.values)
        return error_input(err, "a model whose own weights train takes no adapter");
    model_detach(model);
    for (size_t i = 0; i < frozen_count; i++)
        TRY(check_adapter(model, frozen[i], err));
    if (trainable)
        TRY(check_adapter(model, trainable, err));
    if (frozen_count > 0) {
        drover_adapter *sum;
        TRY(drover_adapter_concat(frozen, frozen_count, &sum, err));
        point_at(model, sum, NULL);
        model->frozen_values = sum->values;
        sum->values = NULL;
        drover_adapter_free(sum);
    }
    if (trainable) {
        size_t count = drover_adapter_trainable_parameters(trainable);
        model->adapter =
            (parameter_set){NULL, NULL, trainable->values, count, count - adapter_bias_count(trainable)};
        point_at(model, trainable, &model->adapter);
    }
    return DROVER_OK;
}
