/* PEFT's adapter_config.json: which modules an adapter changes, at what rank and by what scale.
 *
 * Names match as they do in PEFT. A config holds a reference to its JSON, and errors name the key alone.
 */
#ifndef DROVER_ENGINE_LORA_CONFIG_H
#define DROVER_ENGINE_LORA_CONFIG_H

#include "engine/lora/name_patterns.h"
#include "engine/models/spec.h"

typedef struct {
    json_t *json;
    double dropout;
    bool classifies; /* task_type is SEQ_CLS */
    bool all_linear;
    name_patterns target, exclude; /* where those keys are regexes */
    name_patterns ranks, alphas, layers;
} lora_config;

/* Refuses by name each option that changes the mathematics and that we lack. Free it on failure too. */
drover_status lora_config_read(json_t *json, lora_config *config, drover_error *err);
void lora_config_free(lora_config *config);

/* Sets target_modules to the family's default, if it is absent. */
drover_status lora_config_default_targets(lora_config *config, const model_spec *spec, drover_error *err);

/* What follows the last dot of a module's name. */
const char *lora_last_part(const char *module);
/* Whether an entry of target_modules is the module's whole name, or its end from a dot. */
bool lora_entry_matches(const char *entry, const char *module);
drover_status lora_config_targets(const lora_config *config, const char *module, bool *targeted,
                                  drover_error *err);
drover_status lora_config_size(const lora_config *config, const char *module, uint32_t *rank, float *scale,
                               drover_error *err);

/* Whether modules_to_save names the module, or one that holds it. */
bool lora_config_saves(const lora_config *config, const char *module);
/* An entry of modules_to_save that names none of `modules`, of which some may be NULL. Or NULL. */
const char *lora_config_other_saved(const lora_config *config, const char *const *modules, size_t count);

/* A new object with only the keys that an adapter keeps, and saves again. NULL if memory runs out. */
json_t *lora_config_essentials(const lora_config *config);

#endif
