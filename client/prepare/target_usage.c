/* How each target of a run is to be used. */
#include "client/prepare/preparer.h"
#include "common/mnli.h"

static drover_status read_head(preparer *p, const prepared_model *base, const prepared_model *folder,
                               model_usage *usage, drover_error *err) {
    drover_adapter *adapter;
    TRY(drover_adapter_load(&folder->files, base->info, &adapter, err));
    size_t count = drover_adapter_label_count(adapter);
    const char **names = ARENA_NEW(p->memory, const char *, count);
    for (size_t i = 0; names && i < count; i++)
        names[i] = arena_strdup(p->memory, drover_adapter_label(adapter, i));
    if (count) {
        usage->head = (classify_labels){count == 1 ? CLASSIFY_SCORE : CLASSIFY_SINGLE, count, names};
        usage->labels_assumed = !drover_files_find(&folder->files, DROVER_ADAPTER_LABELS_FILE);
    }
    drover_adapter_free(adapter);
    return arena_status(p->memory, err);
}

drover_status preparer_usage(preparer *p, const prepared_model *base, const prepared_model *adapter,
                             int stage, const model_usage **out, drover_error *err) {
    model_usage *usage = ARENA_NEW(p->memory, model_usage, 1);
    if (!usage)
        return error_memory(err);
    size_t count = base->info->label_count;
    usage->tokenizer = base->tokenizer;
    usage->head = (classify_labels){count == 1 ? CLASSIFY_SCORE : CLASSIFY_SINGLE, count, base->info->labels};
    if (stage >= 0 && p->config->stages.items[stage].task == CONFIG_TASK_MNLI) {
        usage->head = (classify_labels){CLASSIFY_SINGLE, MNLI_LABELS, mnli_label_names};
        usage->mnli_template = p->config->stages.items[stage].template_text;
    }
    *out = usage;
    return adapter ? read_head(p, base, adapter, usage, err) : DROVER_OK;
}
