#include "engine/models/builder/builder.h"

#include "common/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_JSON_BYTES = 16 << 20 };

static const struct family {
    const char *model_type;
    const char *class_prefix;
    const char *base_prefix;
    void (*build)(spec_builder *b);
} families[] = {
    {"gpt2", "GPT2", "transformer.", spec_gpt2},
    {"llama", "Llama", "model.", spec_llama},
    {"qwen2", "Qwen2", "model.", spec_qwen},
    {"qwen3", "Qwen3", "model.", spec_qwen},
    {"mistral", "Mistral", "model.", spec_mistral},
    {"smollm3", "SmolLM3", "model.", spec_smollm3},
    {"phi3", "Phi3", "model.", spec_phi3},
    {"gemma3_text", "Gemma3Text", "model.", spec_gemma3},
    {"gpt_neox", "GPTNeoX", "gpt_neox.", spec_gpt_neox},
    {"bert", "Bert", "bert.", spec_bert},
    {"roberta", "Roberta", "roberta.", spec_bert},
    {"xlm-roberta", "XLMRoberta", "roberta.", spec_bert},
    {"distilbert", "DistilBert", "distilbert.", spec_distilbert},
    {"deberta-v2", "DebertaV2", "deberta.", spec_deberta},
    {"modernbert", "ModernBert", "model.", spec_modernbert},
    {"bart", "Bart", "model.", spec_bart},
};

drover_status spec_read_json(const drover_files *files, const char *name, bool required, json_t **object,
                             drover_error *err) {
    const char *path = drover_files_find(files, name);
    *object = NULL;
    if (!path)
        return required ? error_input(err, "%s: there is no %s", drover_files_label(files), name) : DROVER_OK;
    buffer text = {0};
    drover_status status = file_read(path, MAX_JSON_BYTES, &text, err);
    if (status == DROVER_OK)
        status = json_parse(name, buffer_text(&text), text.size, object, err);
    buffer_free(&text);
    if (status == DROVER_OK && !json_is_object(*object)) {
        json_decref(*object);
        *object = NULL;
        status = error_input(err, "%s does not hold a JSON object", name);
    }
    return status == DROVER_OK ? status : error_wrap(err, "%s", drover_files_label(files));
}

static drover_status find_family(const json_t *config, const char *label, const struct family **family,
                                 drover_error *err) {
    const json_t *quantisation = json_object_get(config, "quantization_config");
    if (quantisation && !json_is_null(quantisation))
        return error_input(
            err,
            "%s: config.json: quantization_config is not supported; use the unquantised model, "
            "with the precision int8 or int4 to save memory",
            label);
    const char *type = json_get_text(config, "model_type", NULL);
    if (!type)
        return error_input(err, "%s: config.json: model_type is missing", label);
    char known[256] = "";
    for (size_t i = 0; i < ARRAY_COUNT(families); i++) {
        *family = &families[i];
        if (strcmp(type, families[i].model_type) == 0)
            return DROVER_OK;
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", families[i].model_type);
    }
    return error_input(err, "%s: config.json: model_type \"%s\" is not supported; these are: %s", label, type,
                       known);
}

/* An id outside the vocabulary can never be generated, so it is left out. */
static drover_status read_stop_tokens(const drover_files *files, const json_t *config, model_spec *spec,
                                      drover_error *err) {
    json_t *generation;
    TRY(spec_read_json(files, "generation_config.json", false, &generation, err));
    const json_t *listed = json_object_get(generation, "eos_token_id");
    if (!listed || json_is_null(listed))
        listed = json_object_get(config, "eos_token_id");
    size_t count = json_is_array(listed) ? json_array_size(listed) : 1;
    int32_t *tokens = ARENA_NEW(&spec->memory, int32_t, count);
    for (size_t i = 0; tokens && i < count; i++) {
        const json_t *item = json_is_array(listed) ? json_array_get(listed, i) : listed;
        json_int_t token = json_is_integer(item) ? json_integer_value(item) : -1;
        if (token >= 0 && token < spec->info.vocab_size)
            tokens[spec->info.stop_token_count++] = (int32_t)token;
    }
    spec->info.stop_tokens = tokens;
    json_decref(generation);
    return arena_status(&spec->memory, err);
}

static drover_dtype stored_dtype(const weights_tensor *stored) {
    if (stored->dtype == WEIGHTS_BF16)
        return DROVER_DTYPE_BF16;
    return stored->dtype == WEIGHTS_F16 ? DROVER_DTYPE_FP16 : DROVER_DTYPE_FP32;
}

static drover_status build(const struct family *family, const drover_files *files, const json_t *config,
                           const weights *stored, model_spec *spec, drover_error *err) {
    /* Each tensor of a spec is another of the checkpoint's, and so is each module, but for a tied head. */
    size_t capacity = stored ? weights_count(stored) + 1 : 1;
    spec_builder b = {.spec = spec,
                      .modules = ARENA_NEW(&spec->memory, drover_module_info, capacity),
                      .config = config,
                      .stored = stored,
                      .label = drover_files_label(files),
                      .base_prefix = family->base_prefix,
                      .layer = -1,
                      .err = err};
    spec->parameters = ARENA_NEW(&spec->memory, parameter, capacity);
    spec->linears = ARENA_NEW(&spec->memory, linear_layer, capacity);
    spec->places = ARENA_NEW(&spec->memory, spec_place, capacity);
    spec->info = (drover_model_info){.family = family->model_type, .modules = b.modules};
    spec->class_prefix = family->class_prefix;
    spec->unnumbered_token = -1;
    TRY(arena_status(&spec->memory, err));
    spec_refuse_set(&b, "pruned_heads");
    spec_refuse_set(&b, "per_layer_config");
    spec_refuse_flag(&b, "add_cross_attention");
    family->build(&b);
    /* transformers lets this key turn the mask of any family around. BART has both kinds. */
    bool decoder = spec->info.kind == DROVER_MODEL_DECODER;
    if (spec->info.kind == DROVER_MODEL_ENCODER_DECODER ? spec_is_given(config, "is_causal")
                                                        : spec_flag(&b, "is_causal", decoder) != decoder)
        spec_refuse(&b, "is_causal: %s is not supported",
                    spec_flag(&b, "is_causal", decoder) ? "true" : "false");
    if (b.status != DROVER_OK || !stored)
        return b.status;
    spec->info.stored_dtype = stored_dtype(weights_find(stored, spec->body.tokens->stored_name));
    return read_stop_tokens(files, config, spec, err);
}

static drover_status read_spec(const drover_files *files, bool with_weights, model_spec **spec,
                               weights **stored, drover_error *err) {
    *spec = NULL;
    if (!drover_files_find(files, "config.json") && drover_files_find(files, "adapter_config.json"))
        return error_input(err, "%s: this is an adapter, not a model: it has no config.json",
                           drover_files_label(files));
    json_t *config;
    TRY(spec_read_json(files, "config.json", true, &config, err));
    const struct family *family = NULL;
    weights *opened = NULL;
    model_spec *made = calloc(1, sizeof *made);
    drover_status status =
        made ? find_family(config, drover_files_label(files), &family, err) : error_memory(err);
    if (status == DROVER_OK && with_weights)
        status = weights_open(files, "model", &opened, err);
    if (status == DROVER_OK)
        status = build(family, files, config, opened, made, err);
    json_decref(config);
    if (status == DROVER_OK && stored)
        *stored = opened;
    else
        weights_close(opened);
    if (status == DROVER_OK)
        *spec = made;
    else
        spec_free(made);
    return status;
}

drover_status spec_read(const drover_files *files, model_spec **spec, weights **stored, drover_error *err) {
    return read_spec(files, true, spec, stored, err);
}

drover_status drover_model_check_config(const drover_files *files, drover_error *err) {
    model_spec *spec;
    TRY(read_spec(files, false, &spec, NULL, err));
    spec_free(spec);
    return DROVER_OK;
}

void spec_free(model_spec *spec) {
    if (spec)
        arena_free(&spec->memory);
    free(spec);
}

ptrdiff_t spec_find_module(const model_spec *spec, const char *name) {
    for (size_t i = 0; i < spec->info.module_count; i++)
        if (strcmp(spec->info.modules[i].name, name) == 0)
            return (ptrdiff_t)i;
    return -1;
}

bool spec_is_float(const weights_tensor *stored) {
    return stored->dtype == WEIGHTS_F32 || stored->dtype == WEIGHTS_F16 || stored->dtype == WEIGHTS_BF16 ||
           stored->dtype == WEIGHTS_F64;
}

const char *spec_shape_text(const weights_tensor *stored, char text[SPEC_SHAPE_BYTES]) {
    size_t used = (size_t)snprintf(text, SPEC_SHAPE_BYTES, "[");
    for (int i = 0; i < stored->rank; i++)
        used +=
            (size_t)snprintf(text + used, SPEC_SHAPE_BYTES - used, "%s%zu", i ? ", " : "", stored->shape[i]);
    snprintf(text + used, SPEC_SHAPE_BYTES - used, "]");
    return text;
}
