#include "cli/commands/adapter/input.h"

#include "client/hub/hub.h"
#include "common/error.h"

drover_status adapter_input_load(const char *name, const drover_model_info *base, drover_adapter **adapter,
                                 drover_error *err) {
    drover_files files = {0};
    drover_status status = hub_resolve_model(name, NULL, HUB_ADAPTER, &files, err);
    if (status == DROVER_OK)
        status = drover_adapter_load(&files, base, adapter, err);
    drover_files_free(&files);
    return status;
}

drover_status adapter_input_base(const char *model, const char *adapter, drover_files *files,
                                 drover_error *err) {
    if (model)
        return hub_resolve_model(model, NULL, HUB_MODEL, files, err);
    drover_adapter *loaded;
    TRY(adapter_input_load(adapter, NULL, &loaded, err));
    const char *base = drover_adapter_base_name(loaded);
    drover_status status = DROVER_OK;
    if (!base)
        status = error_input(err, "%s names no base model; give one with --model", adapter);
    else if (hub_resolve_model(base, NULL, HUB_MODEL, files, err) != DROVER_OK)
        status = error_wrap(err, "the base model of %s (--model names another)", adapter);
    drover_adapter_free(loaded);
    return status;
}
