/* New adapters. */
#include "engine/lora/adapter.h"

#include "engine/kernels/float_mode.h"
#include "engine/kernels/portable_math.h"
#include "engine/lora/embeddings/embeddings.h"

#include <math.h>
#include <string.h>

/* ---- Choosing modules ---- */

/* A model's own classifier gets no factors: training replaces it whole. */
static bool can_train(const model_spec *spec, size_t index) {
    return spec->places[index] != SPEC_CLASSIFIER;
}

static drover_status refuse_target(const model_spec *spec, const char *target, drover_error *err) {
    buffer names = {0};
    for (size_t i = 0; i < spec->info.module_count; i++) {
        const char *name = lora_last_part(spec->info.modules[i].name);
        size_t first = 0;
        while (strcmp(lora_last_part(spec->info.modules[first].name), name) != 0)
            first++;
        if (first == i && can_train(spec, i))
            buffer_printf(&names, "%s%s", names.size ? ", " : "", name);
    }
    drover_status status =
        error_input(err, "target_modules: \"%s\" matches no linear layer; this %s model has %s", target,
                    spec->info.family, buffer_text(&names));
    buffer_free(&names);
    return status;
}

/* PEFT lets an entry that matches nothing pass, as long as another one matches. */
static drover_status check_entries(const model_spec *spec, const json_t *targets, drover_error *err) {
    for (size_t t = 0; t < json_array_size(targets); t++) {
        const char *entry = json_string_value(json_array_get(targets, t));
        bool matches = false;
        for (size_t i = 0; i < spec->info.module_count && !matches; i++)
            matches = can_train(spec, i) && lora_entry_matches(entry, spec->info.modules[i].name);
        if (!matches)
            return refuse_target(spec, entry, err);
    }
    return DROVER_OK;
}

static drover_status check_layers(const model_spec *spec, const json_t *layers, drover_error *err) {
    for (size_t i = 0; i < json_array_size(layers); i++) {
        json_int_t layer = json_integer_value(json_array_get(layers, i));
        if (layer < 0 || layer >= spec->info.layers)
            return error_input(err, "layers_to_transform: there is no layer %lld; the model's are 0 to %u",
                               layer, spec->info.layers - 1);
    }
    return DROVER_OK;
}

static drover_status choose_modules(drover_adapter *adapter, const model_spec *spec,
                                    const lora_config *config, drover_error *err) {
    const json_t *targets = json_object_get(config->json, "target_modules");
    TRY(check_entries(spec, targets, err));
    TRY(check_layers(spec, json_object_get(config->json, "layers_to_transform"), err));
    for (size_t i = 0; i < spec->info.module_count; i++) {
        const drover_module_info *info = &spec->info.modules[i];
        adapter_module module = {.name = info->name, .in = info->in, .out = info->out, .order = i};
        bool targeted;
        TRY(lora_config_targets(config, info->name, &targeted, err));
        if (!targeted || !can_train(spec, i))
            continue;
        TRY(lora_config_size(config, info->name, &module.rank, &module.scale, err));
        TRY(adapter_add_module(adapter, module, err));
    }
    if (drover_adapter_module_count(adapter) > 0)
        return DROVER_OK;
    if (json_is_string(targets) && !config->all_linear)
        return refuse_target(spec, json_string_value(targets), err);
    return error_input(err, "exclude_modules and layers_to_transform leave none of target_modules");
}

/* ---- First values ---- */

void adapter_draw_normal(uint64_t key, double deviation, float *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        double radius = sqrt(-2 * portable_log(1 - random_unit(random_at(key, 2 * i))));
        double angle = 2 * PORTABLE_PI * random_unit(random_at(key, 2 * i + 1));
        values[i] = (float)(deviation * radius * portable_cos(angle));
    }
}

/* PEFT's two ways. A module's draws do not depend on which others are targeted. */
static void draw_factors(const drover_adapter *adapter, uint64_t key, bool gaussian) {
    for (size_t m = 0; m < drover_adapter_module_count(adapter); m++) {
        const adapter_module *module = &adapter_modules(adapter)[m];
        uint64_t module_key = random_at(key, module->order);
        size_t count = (size_t)module->rank * module->in;
        float *a = adapter_a(adapter, module);
        if (gaussian)
            adapter_draw_normal(module_key, 1.0 / module->rank, a, count);
        else
            for (size_t i = 0; i < count; i++)
                a[i] = (float)((2 * random_unit(random_at(module_key, i)) - 1) / sqrt(module->in));
    }
}

static drover_status build(drover_adapter *adapter, const model_spec *spec, lora_config *config, uint64_t key,
                           drover_error *err) {
    const json_t *start = json_object_get(config->json, "init_lora_weights");
    bool gaussian = strcmp(json_get_text(config->json, "init_lora_weights", ""), "gaussian") == 0;
    if (start && !json_is_true(start) && !gaussian)
        return error_input(err, "init_lora_weights must be true or \"gaussian\" for a new adapter");
    TRY(lora_config_default_targets(config, spec, err));
    TRY(choose_modules(adapter, spec, config, err));
    TRY(adapter_lay_out(adapter, err));
    if (json_is_true(json_object_get(config->json, "ensure_weight_tying")) && spec_is_tied(spec) &&
        adapter_find_module(adapter, "lm_head"))
        return error_input(
            err,
            "ensure_weight_tying with lm_head as a target adapts the embeddings too, which is not supported");
    TRY(embeddings_create(adapter, spec, config, err));
    draw_factors(adapter, key, gaussian);
    adapter->dropout = (float)config->dropout;
    adapter->config = lora_config_essentials(config);
    bool conv1d = spec->body.layers[0].mlp.down->weight->conv1d;
    return json_object_set_new(adapter->config, "fan_in_fan_out", json_boolean(conv1d)) == 0
               ? DROVER_OK
               : error_memory(err);
}

/* Takes the caller's reference to `json`. */
static drover_status create(const drover_model_info *base, json_t *json, uint64_t seed, uint32_t stage,
                            drover_adapter **adapter, drover_error *err) {
    lora_config config;
    drover_status status = lora_config_read(json, &config, err);
    json_decref(json);
    if (status == DROVER_OK)
        status = adapter_new(adapter, err);
    if (status == DROVER_OK)
        status = build(*adapter, spec_of(base), &config,
                       adapter_random_key(seed, stage, ADAPTER_DRAW_FACTORS), err);
    lora_config_free(&config);
    return adapter_finish(status, adapter);
}

drover_status drover_adapter_create_json(const drover_model_info *base, const char *config_json,
                                         uint64_t seed, uint32_t stage, drover_adapter **adapter,
                                         drover_error *err) {
    FLOAT_DEFAULTS;
    json_t *json;
    *adapter = NULL;
    TRY(json_parse("adapter_config", config_json, strlen(config_json), &json, err));
    return create(base, json, seed, stage, adapter, err);
}

drover_status drover_adapter_create(const drover_model_info *base, const drover_lora_config *config,
                                    uint64_t seed, uint32_t stage, drover_adapter **adapter,
                                    drover_error *err) {
    FLOAT_DEFAULTS;
    *adapter = NULL;
    json_t *targets = config->target_pattern ? json_from_text(config->target_pattern) : json_array();
    json_t *json =
        json_pack("{s:I, s:o, s:o, s:b, s:o}", "r", (json_int_t)config->rank, "lora_alpha",
                  json_from_double(config->alpha), "lora_dropout", json_from_double(config->dropout),
                  "use_rslora", config->rslora, "target_modules", targets);
    bool failed = !json;
    for (size_t i = 0; !failed && !config->target_pattern && i < config->target_count; i++)
        failed = json_array_append_new(targets, json_from_text(config->targets[i])) != 0;
    if (!failed)
        return create(base, json, seed, stage, adapter, err);
    json_decref(json);
    return error_memory(err);
}
