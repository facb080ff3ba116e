#include "cli/commands/adapter/input.h"

#include "client/hub/hub.h"
#include "client/prepare/base_name.h"
#include "client/prepare/usage.h"

drover_status adapter_input_load(const char *name, const drover_model_info *base, drover_adapter **adapter,
                                 drover_error *err) {
    drover_files files = {0};
    drover_status status = hub_resolve_model(name, NULL, HUB_ADAPTER, &files, err);
    if (status == DROVER_OK)
        status = drover_adapter_load(&files, base, adapter, err);
    drover_files_free(&files);
    return status;
}

static drover_status find_base(const char *model, const drover_files *adapter, drover_files *files,
                               drover_error *err) {
    if (model)
        return hub_resolve_model(model, NULL, HUB_MODEL, files, err);
    arena memory = {0};
    const char *name = drover_files_label(adapter);
    drover_status status = base_name_read(adapter, &memory, &model, err);
    if (status == DROVER_OK && !model)
        status = error_input(err, "%s names no base model; give one with --model", name);
    else if (status == DROVER_OK && hub_resolve_model(model, NULL, HUB_MODEL, files, err) != DROVER_OK)
        status = error_wrap(err, "the base model of %s (--model names another)", name);
    arena_free(&memory);
    return status;
}

drover_status adapter_input_base(const char *model, const char *adapter, drover_files *files,
                                 drover_error *err) {
    drover_files folder = {0};
    drover_status status = model ? DROVER_OK : hub_resolve_model(adapter, NULL, HUB_ADAPTER, &folder, err);
    if (status == DROVER_OK)
        status = find_base(model, &folder, files, err);
    drover_files_free(&folder);
    return status;
}

static drover_status open_input(const char *model, const char *adapter, drover_files *folder,
                                adapter_input *out, drover_error *err) {
    if (adapter)
        TRY(hub_resolve_model(adapter, NULL, HUB_ADAPTER, folder, err));
    if (adapter && !model) { /* One that we cannot use is refused before its base is fetched. */
        drover_adapter *alone;
        TRY(drover_adapter_load(folder, NULL, &alone, err));
        drover_adapter_free(alone);
    }
    TRY(find_base(model, folder, &out->base, err));
    TRY(drover_model_describe(&out->base, &out->info, err));
    if (adapter) {
        TRY(drover_adapter_load(folder, out->info, &out->adapter, err));
        base_name_check(out->adapter, adapter, model);
        base_revision_check(folder, &out->base);
    }
    return usage_list_files(&out->base, adapter ? folder : NULL, &out->side_files, err);
}

drover_status adapter_input_open(const char *model, const char *adapter, adapter_input *out,
                                 drover_error *err) {
    drover_files folder = {0};
    *out = (adapter_input){0};
    drover_status status = open_input(model, adapter, &folder, out, err);
    drover_files_free(&folder);
    return status;
}

void adapter_input_free(adapter_input *input) {
    drover_adapter_free(input->adapter);
    drover_model_info_free(input->info);
    drover_files_free(&input->base);
    drover_files_free(&input->side_files);
    *input = (adapter_input){0};
}
