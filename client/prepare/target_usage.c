/* How each target of a run is to be used. */
#include <string.h>

#include "client/prepare/base_name.h"
#include "client/prepare/cache.h"

typedef struct {
    const prepared_model *base, *adapter;
    const model_usage *usage;
} cached_usage;

drover_status preparer_side_files(preparer *p, const prepared_model *base, drover_files *files,
                                  drover_error *err) {
    const char *template = p->config->experiment.chat_template;
    TRY(usage_list_files(&base->files, NULL, files, err));
    return template ? drover_files_add(files, USAGE_CHAT_TEMPLATE_FILE, template, err) : DROVER_OK;
}

drover_status preparer_open_tokenizer(preparer *p, const drover_files *files, drover_tokenizer **out,
                                      drover_error *err) {
    *out = NULL;
    if (!drover_tokenizer_present(files))
        return DROVER_OK;
    drover_tokenizer **kept = BUFFER_PUSH(&p->cache->tokenizers, drover_tokenizer *);
    if (!kept)
        return error_memory(err);
    TRY(drover_tokenizer_open(files, kept, err));
    *out = *kept;
    return DROVER_OK;
}

/* An adapter that was trained on text makes a language model of a decoder, even if that has a classifier. */
static drover_status drop_idle_head(const prepared_model *base, const prepared_model *folder,
                                    model_usage *usage, drover_error *err) {
    json_t *settings;
    TRY(usage_read_object(&folder->files, DROVER_ADAPTER_CONFIG_FILE, &settings, err));
    if (base->info->kind == DROVER_MODEL_DECODER &&
        strcmp(json_get_text(settings, "task_type", ""), "CAUSAL_LM") == 0)
        usage->head = (classify_labels){0};
    json_decref(settings);
    return DROVER_OK;
}

static drover_status read_adapter(preparer *p, const prepared_model *base, const prepared_model *folder,
                                  drover_files *files, model_usage *usage, drover_error *err) {
    drover_adapter *adapter;
    TRY(drover_adapter_load(&folder->files, base->info, &adapter, err));
    drover_status status = usage_read_head(base->info, adapter, p->memory, usage, err);
    usage->labels_assumed = drover_adapter_label_count(adapter) > 0 &&
                            !drover_files_find(&folder->files, DROVER_ADAPTER_LABELS_FILE);
    if (status == DROVER_OK && drover_adapter_label_count(adapter) == 0)
        status = drop_idle_head(base, folder, usage, err);
    drover_adapter_free(adapter);
    TRY(status);
    base_revision_check(&folder->files, &base->files);
    TRY(usage_overlay(files, &folder->files, err));
    return usage_has_side_files(&folder->files) ? preparer_open_tokenizer(p, files, &usage->tokenizer, err)
                                                : DROVER_OK;
}

static drover_status read_usage(preparer *p, const prepared_model *base, const prepared_model *adapter,
                                model_usage *usage, drover_error *err) {
    drover_files files;
    usage->tokenizer = base->tokenizer;
    drover_status status = preparer_side_files(p, base, &files, err);
    if (status == DROVER_OK)
        status = adapter ? read_adapter(p, base, adapter, &files, usage, err)
                         : usage_read_head(base->info, NULL, p->memory, usage, err);
    if (status == DROVER_OK)
        status = usage_read(&files, p->memory, usage, err);
    usage_set_vocabulary(usage, base->info, base->tokenizer);
    drover_files_free(&files);
    return status;
}

drover_status preparer_usage(preparer *p, const prepared_model *base, const prepared_model *adapter,
                             int stage, const model_usage **out, drover_error *err) {
    if (stage >= 0) {
        *out = &p->stage_usages[stage];
        return DROVER_OK;
    }
    buffer *cached = &p->cache->usages;
    for (size_t i = 0; i < BUFFER_COUNT(cached, cached_usage); i++) {
        const cached_usage *entry = &BUFFER_ITEMS(cached, cached_usage)[i];
        *out = entry->usage;
        if (entry->base == base && entry->adapter == adapter)
            return DROVER_OK;
    }
    model_usage *usage = ARENA_NEW(p->memory, model_usage, 1);
    if (!usage)
        return error_memory(err);
    TRY(read_usage(p, base, adapter, usage, err));
    *out = usage;
    buffer_append(cached, &(cached_usage){base, adapter, usage}, sizeof(cached_usage));
    return buffer_status(cached, err);
}

drover_status preparer_adapter_base(preparer *p, const prepared_model *adapter, const prepared_model **base,
                                    drover_error *err) {
    config_model *named = ARENA_NEW(p->memory, config_model, 1);
    if (!named)
        return error_memory(err);
    TRY(base_name_read(&adapter->files, p->memory, &named->source, err));
    named->name = named->source;
    *base = NULL;
    return named->name ? preparer_model(p, named, base, err) : DROVER_OK;
}
