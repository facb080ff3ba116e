/* The config.json of a merged model. */
#ifndef DROVER_ENGINE_LORA_MERGE_CONFIG_H
#define DROVER_ENGINE_LORA_MERGE_CONFIG_H

#include "engine/lora/adapter.h"

/* How a merged model's shape differs from its base's. */
typedef struct {
    size_t vocab_size;
    bool untied, drop_classifier;
} merge_shape;

/* The base's, with the keys that merging changes, in the spellings of both transformers 4 and 5. */
drover_status merge_config_write(const drover_files *base, const model_spec *spec,
                                 const drover_adapter *adapter, merge_shape shape, drover_dtype dtype,
                                 const char *folder, drover_error *err);

#endif
