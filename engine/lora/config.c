#include "engine/lora/config.h"

#include <drover/adapter.h>

#include "common/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { DEFAULT_RANK = 8, DEFAULT_ALPHA = 8, MAX_PATTERNS = 8192 };

static const char *const essential_keys[] = {"r",
                                             "lora_alpha",
                                             "lora_dropout",
                                             "use_rslora",
                                             "target_modules",
                                             "exclude_modules",
                                             "rank_pattern",
                                             "alpha_pattern",
                                             "layers_pattern",
                                             "layers_to_transform",
                                             "fan_in_fan_out",
                                             NULL};

/* These are checked below, or change nothing in a saved adapter. The settings of a way to start count only
 * if init_lora_weights names it. */
static const char *const other_keys[] = {"peft_type",
                                         "task_type",
                                         "bias",
                                         "init_lora_weights",
                                         "modules_to_save",
                                         "peft_version",
                                         "inference_mode",
                                         "auto_mapping",
                                         "revision",
                                         "base_model_name_or_path",
                                         "megatron_core",
                                         "eva_config",
                                         "merge_weights",
                                         "runtime_config",
                                         "qalora_group_size",
                                         "ensure_weight_tying",
                                         "loftq_config",
                                         "corda_config",
                                         "lora_ga_config",
                                         "trainable_token_indices",
                                         NULL};

static bool is_listed(const char *const *list, const char *word) {
    for (; *list; list++)
        if (strcmp(*list, word) == 0)
            return true;
    return false;
}

/* NULL where the value is absent, null, false or empty. */
static json_t *get_set(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    bool empty = (json_is_array(value) && json_array_size(value) == 0) ||
                 (json_is_object(value) && json_object_size(value) == 0) ||
                 (json_is_string(value) && json_string_length(value) == 0);
    return empty || json_is_null(value) || json_is_false(value) ? NULL : value;
}

/* Several keys take a list, or one item alone. */
static size_t item_count(const json_t *value) {
    return json_is_array(value) ? json_array_size(value) : value != NULL;
}

static const json_t *item_at(const json_t *value, size_t index) {
    return json_is_array(value) ? json_array_get(value, index) : value;
}

/* ---- Checking ---- */

static drover_status check_word(const json_t *json, const char *key, const char *const *allowed,
                                drover_error *err) {
    const json_t *value = get_set(json, key);
    if (value && !json_is_string(value))
        return error_input(err, "%s must be a string", key);
    if (value && !is_listed(allowed, json_string_value(value)))
        return error_input(err, "%s \"%s\" is not supported", key, json_string_value(value));
    return DROVER_OK;
}

static drover_status check_options(json_t *json, drover_error *err) {
    static const char *const types[] = {"LORA", NULL}, *const biases[] = {"none", NULL};
    static const char *const tasks[] = {"CAUSAL_LM", "SEQ_CLS", "FEATURE_EXTRACTION", NULL};
    /* The other ways to start, such as PiSSA and LoftQ, alter the base weights. */
    static const char *const starts[] = {"gaussian", "eva", "orthogonal", NULL};
    TRY(check_word(json, "peft_type", types, err));
    TRY(check_word(json, "task_type", tasks, err));
    TRY(check_word(json, "bias", biases, err));
    if (!json_is_true(json_object_get(json, "init_lora_weights")))
        TRY(check_word(json, "init_lora_weights", starts, err));
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
        const char *key = json_object_iter_key(at);
        if (get_set(json, key) && !is_listed(essential_keys, key) && !is_listed(other_keys, key))
            return error_input(err, "%s is set, and that option is not supported", key);
    }
    return DROVER_OK;
}

static drover_status check_rank(const json_t *value, const char *key, drover_error *err) {
    double rank = json_number_value(value);
    if (rank >= 1 && rank <= DROVER_ADAPTER_MAX_RANK && rank == floor(rank))
        return DROVER_OK;
    return error_input(err, "%s must be a whole number from 1 to %d", key, DROVER_ADAPTER_MAX_RANK);
}

static drover_status check_alpha(const json_t *value, const char *key, drover_error *err) {
    if (json_is_number(value) && fabs(json_number_value(value)) <= 1e30)
        return DROVER_OK;
    return error_input(err, "%s must be a number", key);
}

static drover_status check_numbers(const json_t *json, drover_error *err) {
    if (json_object_get(json, "r"))
        TRY(check_rank(json_object_get(json, "r"), "r", err));
    if (json_object_get(json, "lora_alpha"))
        TRY(check_alpha(json_object_get(json, "lora_alpha"), "lora_alpha", err));
    const json_t *dropout = get_set(json, "lora_dropout");
    double rate = json_number_value(dropout);
    if (dropout && (!json_is_number(dropout) || rate < 0 || rate >= 1 || (float)rate >= 1))
        return error_input(err, "lora_dropout must be at least 0 and below 1");
    if (get_set(json, "use_rslora") && !json_is_true(get_set(json, "use_rslora")))
        return error_input(err, "use_rslora must be true or false");
    const json_t *layers = get_set(json, "layers_to_transform");
    for (size_t i = 0; i < item_count(layers); i++)
        if (!json_is_integer(item_at(layers, i)))
            return error_input(err, "layers_to_transform must be a layer's number, or a list of them");
    return DROVER_OK;
}

static drover_status check_names(const json_t *json, drover_error *err) {
    static const char *const keys[] = {"target_modules", "exclude_modules", "modules_to_save",
                                       "layers_pattern"};
    for (size_t k = 0; k < ARRAY_COUNT(keys); k++) {
        const json_t *names = get_set(json, keys[k]);
        if (item_count(names) > MAX_PATTERNS)
            return error_input(err, "%s has more than %d entries", keys[k], MAX_PATTERNS);
        for (size_t i = 0; i < item_count(names); i++)
            if (!json_is_string(item_at(names, i)))
                return error_input(err, "%s must be a string or a list of strings", keys[k]);
    }
    if (json_is_string(get_set(json, "target_modules")) && get_set(json, "layers_to_transform"))
        return error_input(err, "layers_to_transform needs target_modules to be a list");
    return DROVER_OK;
}

/* ---- Reading ---- */

typedef drover_status value_check(const json_t *value, const char *key, drover_error *err);

static drover_status read_value_patterns(const json_t *json, const char *key, value_check *check,
                                         name_patterns *patterns, drover_error *err) {
    json_t *map = get_set(json, key);
    if (map && (!json_is_object(map) || json_object_size(map) > MAX_PATTERNS))
        return error_input(err, "%s must map at most %d regexes to numbers", key, MAX_PATTERNS);
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *source = json_object_iter_key(at);
        const json_t *value = json_object_iter_value(at);
        if (check(value, source, err) != DROVER_OK ||
            name_patterns_add(patterns, "(?:.*\\.)?", source, "$", json_number_value(value), err) !=
                DROVER_OK)
            return error_wrap(err, "%s", key);
    }
    return DROVER_OK;
}

static drover_status read_regex(const json_t *json, const char *key, name_patterns *patterns,
                                drover_error *err) {
    const char *source = json_string_value(get_set(json, key));
    if (source && name_patterns_add(patterns, "", source, "$", 0, err) != DROVER_OK)
        return error_wrap(err, "%s", key);
    return DROVER_OK;
}

drover_status lora_config_read(json_t *json, lora_config *config, drover_error *err) {
    *config =
        (lora_config){.json = json_incref(json),
                      .dropout = json_get_double(json, "lora_dropout", 0),
                      .classifies = strcmp(json_get_text(json, "task_type", ""), "SEQ_CLS") == 0,
                      .all_linear = strcasecmp(json_get_text(json, "target_modules", ""), "all-linear") == 0};
    if (!json_is_object(json))
        return error_input(err, "it is not a JSON object");
    TRY(check_options(json, err));
    TRY(check_numbers(json, err));
    TRY(check_names(json, err));
    TRY(read_regex(json, "target_modules", &config->target, err));
    TRY(read_regex(json, "exclude_modules", &config->exclude, err));
    TRY(read_value_patterns(json, "rank_pattern", check_rank, &config->ranks, err));
    TRY(read_value_patterns(json, "alpha_pattern", check_alpha, &config->alphas, err));
    const json_t *layers = get_set(json, "layers_pattern");
    for (size_t i = 0; i < item_count(layers); i++) {
        const char *source = json_string_value(item_at(layers, i));
        if (name_patterns_add(&config->layers, "(?:.*\\.)?", source, "\\.\\d+\\.", 0, err) != DROVER_OK)
            return error_wrap(err, "layers_pattern");
    }
    return DROVER_OK;
}

void lora_config_free(lora_config *config) {
    name_patterns *lists[] = {&config->target, &config->exclude, &config->ranks, &config->alphas,
                              &config->layers};
    for (size_t i = 0; i < ARRAY_COUNT(lists); i++)
        name_patterns_free(lists[i]);
    json_decref(config->json);
}

drover_status lora_config_default_targets(lora_config *config, const model_spec *spec, drover_error *err) {
    if (get_set(config->json, "target_modules"))
        return DROVER_OK;
    json_t *targets = json_array();
    int failed = json_object_set_new(config->json, "target_modules", targets);
    for (const char *const *name = spec->default_targets; !failed && *name; name++)
        failed = json_array_append_new(targets, json_string(*name));
    return failed ? error_memory(err) : DROVER_OK;
}

json_t *lora_config_essentials(const lora_config *config) {
    json_t *kept =
        json_pack("{s:i, s:i, s:f}", "r", DEFAULT_RANK, "lora_alpha", DEFAULT_ALPHA, "lora_dropout", 0.0);
    for (const char *const *key = essential_keys; kept && *key; key++) {
        const json_t *value = get_set(config->json, *key);
        if (value && json_object_set_new(kept, *key, json_deep_copy(value)) != 0) {
            json_decref(kept);
            return NULL;
        }
    }
    return kept;
}

/* ---- Matching ---- */

const char *lora_last_part(const char *module) {
    const char *dot = strrchr(module, '.');
    return dot ? dot + 1 : module;
}

bool lora_entry_matches(const char *entry, const char *module) {
    size_t before = strlen(module) - strlen(entry);
    return text_ends_with(module, entry) && (before == 0 || module[before - 1] == '.');
}

static bool any_entry_matches(const json_t *list, const char *module) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (lora_entry_matches(json_string_value(json_array_get(list, i)), module))
            return true;
    return false;
}

/* Whether `parts` is one or more whole parts of the name. */
static bool has_parts(const char *module, const char *parts) {
    size_t length = strlen(parts);
    for (const char *at = module; length > 0 && (at = strstr(at, parts)); at++)
        if ((at == module || at[-1] == '.') && (at[length] == '.' || at[length] == '\0'))
            return true;
    return false;
}

bool lora_config_saves(const lora_config *config, const char *module) {
    const json_t *saved = get_set(config->json, "modules_to_save");
    for (size_t i = 0; i < item_count(saved); i++)
        if (has_parts(module, json_string_value(item_at(saved, i))))
            return true;
    return false;
}

const char *lora_config_other_saved(const lora_config *config, const char *const *modules, size_t count) {
    const json_t *saved = get_set(config->json, "modules_to_save");
    for (size_t i = 0; i < item_count(saved); i++) {
        const char *entry = json_string_value(item_at(saved, i));
        bool known = false;
        for (size_t m = 0; m < count; m++)
            known |= modules[m] && has_parts(modules[m], entry);
        if (!known)
            return entry;
    }
    return NULL;
}

/* A module that is saved whole has no factors. */
static bool is_saved_whole(const lora_config *config, const char *module) {
    return lora_config_saves(config, module) ||
           (config->classifies && (has_parts(module, "classifier") || has_parts(module, "score")));
}

/* The first part of the name that is a number, or -1. */
static long layer_of(const char *module) {
    for (const char *dot = strchr(module, '.'); dot; dot = strchr(dot + 1, '.')) {
        size_t digits = strspn(dot + 1, "0123456789");
        if (digits > 0 && dot[1 + digits] == '.')
            return strtol(dot + 1, NULL, 10);
    }
    return -1;
}

static drover_status in_chosen_layer(const lora_config *config, const char *module, bool *chosen,
                                     drover_error *err) {
    const json_t *layers = get_set(config->json, "layers_to_transform");
    const json_t *targets = get_set(config->json, "target_modules");
    *chosen = !layers;
    for (size_t i = 0; !*chosen && i < json_array_size(targets); i++) /* a whole name is always taken */
        *chosen = strcmp(json_string_value(json_array_get(targets, i)), module) == 0;
    long layer = layer_of(module);
    if (*chosen || layer < 0)
        return DROVER_OK;
    const double *found;
    TRY(name_patterns_find(&config->layers, module, &found, err));
    if (found || !get_set(config->json, "layers_pattern"))
        for (size_t i = 0; i < item_count(layers); i++)
            *chosen |= json_integer_value(item_at(layers, i)) == layer;
    return DROVER_OK;
}

drover_status lora_config_targets(const lora_config *config, const char *module, bool *targeted,
                                  drover_error *err) {
    const double *found;
    *targeted = false;
    TRY(name_patterns_find(&config->exclude, module, &found, err));
    if (found || any_entry_matches(get_set(config->json, "exclude_modules"), module) ||
        is_saved_whole(config, module))
        return DROVER_OK;
    if (any_entry_matches(get_set(config->json, "target_modules"), module))
        return in_chosen_layer(config, module, targeted, err);
    TRY(name_patterns_find(&config->target, module, &found, err));
    *targeted = config->all_linear ? strcmp(module, "lm_head") != 0 : found != NULL;
    return DROVER_OK;
}

drover_status lora_config_size(const lora_config *config, const char *module, uint32_t *rank, float *scale,
                               drover_error *err) {
    const double *own_rank, *own_alpha;
    TRY(name_patterns_find(&config->ranks, module, &own_rank, err));
    TRY(name_patterns_find(&config->alphas, module, &own_alpha, err));
    *rank = (uint32_t)(own_rank ? *own_rank : json_get_double(config->json, "r", DEFAULT_RANK));
    double alpha = own_alpha ? *own_alpha : json_get_double(config->json, "lora_alpha", DEFAULT_ALPHA);
    *scale = (float)(alpha / (get_set(config->json, "use_rslora") ? sqrt(*rank) : *rank));
    return DROVER_OK;
}
