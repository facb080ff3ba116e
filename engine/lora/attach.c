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
        packed_get_output(model_matrix(model, model->spec->lm_head->weight), token, row);
        status = adapter_check_lm_head_row(adapter, token, row, info->hidden_size, err);
    }
    free(row);
    return status;
}

static model_dense head_part(const drover_adapter *adapter, const adapter_dense *part) {
    if (!part->name)
        return (model_dense){0};
    return (model_dense){.weight = adapter->values + part->weight_offset,
                         .bias = part->has_bias ? adapter->values + part->bias_offset : NULL,
                         .out = part->out};
}

static void point_at(drover_model *model, const drover_adapter *adapter, bool trainable) {
    for (size_t i = 0; i < drover_adapter_module_count(adapter); i++) {
        const adapter_module *module = &adapter_modules(adapter)[i];
        model_branches *branches = &model->adapters.branches[spec_find_module(model->spec, module->name)];
        *(trainable ? &branches->trainable : &branches->frozen) =
            (ops_lora){.rank = module->rank,
                       .scale = module->scale,
                       .a = adapter_a(adapter, module),
                       .b = adapter_b(adapter, module),
                       .dropout = {.rate = trainable ? adapter->dropout : 0}};
    }
    model->adapters.head_dense = head_part(adapter, &adapter->head.dense);
    model->adapters.head_out = head_part(adapter, &adapter->head.out);
}

drover_status drover_model_attach(drover_model *model, const drover_adapter *const *frozen,
                                  size_t frozen_count, drover_adapter *trainable, drover_error *err) {
    model_detach(model);
    for (size_t i = 0; i < frozen_count; i++)
        TRY(check_adapter(model, frozen[i], err));
    if (trainable)
        TRY(check_adapter(model, trainable, err));
    if (frozen_count > 0) {
        drover_adapter *sum;
        TRY(drover_adapter_concat(frozen, frozen_count, &sum, err));
        point_at(model, sum, false);
        model->adapters.frozen_values = sum->values;
        sum->values = NULL;
        drover_adapter_free(sum);
    }
    if (trainable) {
        point_at(model, trainable, true);
        model->adapters.trainable = trainable;
        model->adapters.trainable_values = trainable->values;
        model->adapters.head_trains = adapter_head_trains(trainable);
    }
    return DROVER_OK;
}
