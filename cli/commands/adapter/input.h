/* The adapters and base models that commands name. Each is a folder or a hub id. */
#ifndef DROVER_CLI_COMMANDS_ADAPTER_INPUT_H
#define DROVER_CLI_COMMANDS_ADAPTER_INPUT_H

#include <drover/adapter.h>

/* `base` may be NULL. */
drover_status adapter_input_load(const char *name, const drover_model_info *base, drover_adapter **adapter,
                                 drover_error *err);

/* The files of `model` or, if that is NULL, of the base that the adapter names, at its revision. `*files`
 * must be {0}. */
drover_status adapter_input_base(const char *model, const char *adapter, drover_files *files,
                                 drover_error *err);

/* A model, perhaps under an adapter. It owns all of these. */
typedef struct {
    drover_files base;
    drover_model_info *info;
    drover_adapter *adapter; /* Or NULL. */
    drover_files side_files; /* How they are to be used: see client/prepare/usage.h. */
} adapter_input;

/* One of the names may be NULL. Warns if the adapter was made for another base. Free it after a failure too.
 */
drover_status adapter_input_open(const char *model, const char *adapter, adapter_input *out,
                                 drover_error *err);
void adapter_input_free(adapter_input *input);

#endif
