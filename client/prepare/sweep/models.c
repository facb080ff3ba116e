/* The cases of the workloads that run a transformer: one for each model, batch size and length. */
#include "client/prepare/sweep/rows.h"
#include "client/prepare/sweep/sweep.h"
#include "common/file.h"

static bool can_run(config_workload workload, const drover_model_info *info) {
    switch (workload) {
    case CONFIG_WORKLOAD_LORA_STEP: return info->kind != DROVER_MODEL_ENCODER_DECODER;
    case CONFIG_WORKLOAD_CLASSIFY: return true;
    case CONFIG_WORKLOAD_GENERATE:
    case CONFIG_WORKLOAD_PERPLEXITY: return info->kind == DROVER_MODEL_DECODER;
    default: return false;
    }
}

static bool classifies(config_workload workload, const drover_model_info *info) {
    return workload == CONFIG_WORKLOAD_CLASSIFY || info->kind != DROVER_MODEL_DECODER;
}

/* A sweep has one dataset. Where it has cases of both kinds, this says which of them reads it. */
static drover_status dataset_is_mnli(preparer *p, bool *mnli, drover_error *err) {
    const config_sweep *section = p->config->sweep;
    bool wanted[2] = {false, false};
    for (size_t i = 0; i < section->models.count; i++) {
        const prepared_model *model = NULL;
        TRY(preparer_model(p, &section->models.items[i], &model, err));
        for (size_t j = 0; j < section->workloads.count; j++) {
            config_workload workload = section->workloads.items[j];
            wanted[classifies(workload, model->info)] |= can_run(workload, model->info);
        }
    }
    *mnli = wanted[true] && (!wanted[false] || !sweep_rows_are_language(section->dataset));
    return DROVER_OK;
}

static drover_status add_case(preparer *p, const sweep_source *source, const char *name, uint32_t batch_size,
                              const uint32_t *length, drover_error *err) {
    const drover_model_info *info = source->model->info;
    if (*length < 2 || *length > info->max_positions) {
        return error_input(err, "%s: sequence_length is %u, and %s takes 2 to %u tokens",
                           config_where(p->config, length), *length, name, info->max_positions);
    }
    Drover__SweepCase *work = sweep_add_case(p, source->workload, batch_size);
    if (!work)
        return error_memory(err);
    work->model_name = (char *)name;
    work->model = source->model->folder;
    work->sequence_length = *length;
    uint32_t longest = 0;
    TRY(sweep_rows_add(p, source, work, &longest, err));

    uint64_t reply = source->workload == CONFIG_WORKLOAD_GENERATE ? p->config->sweep->new_tokens : 0;
    bool trains = source->workload == CONFIG_WORKLOAD_LORA_STEP;
    uint64_t tokens = (longest + reply) * batch_size;
    if (trains)
        tokens = drover_training_tokens(tokens, longest);
    for (size_t i = 0; i < work->n_precisions; i++) {
        drover_precision precision =
            drover_precision_resolve((drover_precision)work->precisions[i]->precision, info->stored_dtype);
        work->precisions[i]->memory_bytes = drover_model_memory_bytes(info, precision, tokens, trains);
    }
    return DROVER_OK;
}

static drover_status add_model(preparer *p, config_workload workload, const char *name,
                               const prepared_model *model, drover_error *err) {
    const config_sweep *section = p->config->sweep;
    sweep_source source = {workload, model, section->dataset, classifies(workload, model->info)};
    bool mnli = source.classifies;
    if (source.dataset)
        TRY(dataset_is_mnli(p, &mnli, err));
    if (mnli != source.classifies) {
        sweep_note(p, "%s on %s uses the built-in input, since %s is read as %s",
                   config_workload_name(workload), name, path_name(source.dataset->path),
                   mnli ? "MNLI rows" : "text");
        source.dataset = NULL;
    }
    for (size_t i = 0; i < section->batch_size.count; i++) {
        for (size_t j = 0; j < section->sequence_length.count; j++) {
            TRY(add_case(p, &source, name, section->batch_size.items[i], &section->sequence_length.items[j],
                         err));
        }
    }
    return DROVER_OK;
}

drover_status sweep_prepare_models(preparer *p, config_workload workload, drover_error *err) {
    const config_sweep *section = p->config->sweep;
    bool any = false;
    for (size_t i = 0; i < section->models.count; i++) {
        const config_model *listed = &section->models.items[i];
        const prepared_model *model = NULL;
        TRY(preparer_model(p, listed, &model, err));
        if (can_run(workload, model->info)) {
            TRY(add_model(p, workload, listed->name, model, err));
            any = true;
        } else {
            sweep_note(p, "%s is skipped for %s: a %s model cannot do it", config_workload_name(workload),
                       listed->name, model->info->family);
        }
    }
    if (!any) {
        return error_input(err, "%s: %s needs a decoder%s, and the sweep has none",
                           config_where(p->config, &section->workloads), config_workload_name(workload),
                           workload == CONFIG_WORKLOAD_LORA_STEP ? " or an encoder" : "");
    }
    return DROVER_OK;
}
