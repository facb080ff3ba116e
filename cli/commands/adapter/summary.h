/* What `adapter inspect` says of one adapter, as JSON and as a table. */
#ifndef DROVER_CLI_COMMANDS_ADAPTER_SUMMARY_H
#define DROVER_CLI_COMMANDS_ADAPTER_SUMMARY_H

#include <drover/adapter.h>

#include "common/json.h"

typedef struct {
    const drover_adapter *adapter;
    const drover_model_info *base; /* or NULL */
    bool trained;                  /* otherwise only its shapes mean anything */
    uint64_t head_parameters;
} adapter_subject;

/* Adds the totals and "modules" to `summary`. */
drover_status adapter_summary_fill(const adapter_subject *subject, json_t *summary, drover_error *err);
drover_status adapter_summary_print(const json_t *summary, drover_error *err);

/* The values of the adapter's own head. */
uint64_t adapter_summary_head_parameters(const drover_adapter *adapter);

#endif
