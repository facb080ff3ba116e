/* The adapters and base models that commands name. Each is a folder or a hub id. */
#ifndef DROVER_CLI_COMMANDS_ADAPTER_INPUT_H
#define DROVER_CLI_COMMANDS_ADAPTER_INPUT_H

#include <drover/adapter.h>

/* `base` may be NULL. */
drover_status adapter_input_load(const char *name, const drover_model_info *base, drover_adapter **adapter,
                                 drover_error *err);

/* The files of `model` or, if that is NULL, of the base that the adapter names. `*files` must be {0}. */
drover_status adapter_input_base(const char *model, const char *adapter, drover_files *files,
                                 drover_error *err);

#endif
