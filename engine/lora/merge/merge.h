/* Writes a transformers folder: a base's weights, changed by training, by an adapter or by both. */
#ifndef DROVER_ENGINE_LORA_MERGE_MERGE_H
#define DROVER_ENGINE_LORA_MERGE_MERGE_H

#include <drover/analysis.h>

#include "engine/models/spec.h"

/* As drover_adapter_merge. Unless `trained` is NULL it is a loaded spec of `base`, and those of its
 * parameters that have fp32 values take the place of the stored ones. */
drover_status merge_write(const drover_files *base, const model_spec *trained, const drover_adapter *adapter,
                          drover_dtype dtype, const char *folder, drover_merge_report *report,
                          drover_error *err);

#endif
