/* Checked values from config.json. */
#include "engine/models/builder/builder.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void spec_refuse(spec_builder *b, const char *format, ...) {
    if (b->status != DROVER_OK)
        return;
    char cause[DROVER_ERROR_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    b->status = error_input(b->err, "%s: config.json: %s", b->label, cause);
}

static const json_t *member(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

uint32_t spec_size(spec_builder *b, const char *key, uint32_t otherwise, uint32_t most) {
    const json_t *value = member(b->config, key);
    json_int_t size = value ? json_integer_value(value) : otherwise;
    if (size >= 1 && size <= most)
        return (uint32_t)size;
    if (value || otherwise)
        spec_refuse(b, "%s must be a whole number from 1 to %u", key, most);
    else
        spec_refuse(b, "%s is missing", key);
    return 1;
}

json_int_t spec_integer(spec_builder *b, const char *key, json_int_t otherwise) {
    const json_t *value = member(b->config, key);
    if (value && !json_is_integer(value))
        spec_refuse(b, "%s must be a whole number", key);
    return json_is_integer(value) ? json_integer_value(value) : otherwise;
}

double spec_positive(spec_builder *b, const json_t *object, const char *key, double otherwise) {
    const json_t *value = member(object, key);
    double number = value ? json_number_value(value) : otherwise;
    if (number >= 1e-30 && number <= 1e30)
        return number;
    spec_refuse(b, value ? "%s must be a number above 0" : "%s is missing", key);
    return 1;
}

bool spec_flag(spec_builder *b, const char *key, bool otherwise) {
    const json_t *value = member(b->config, key);
    if (value && !json_is_boolean(value))
        spec_refuse(b, "%s must be true or false", key);
    return value ? json_is_true(value) : otherwise;
}

void spec_refuse_flag(spec_builder *b, const char *key) {
    if (spec_flag(b, key, false))
        spec_refuse(b, "%s is not supported", key);
}

bool spec_is_given(const json_t *object, const char *key) {
    return member(object, key) != NULL;
}

void spec_refuse_set(spec_builder *b, const char *key) {
    const json_t *value = member(b->config, key);
    if (json_is_object(value)   ? json_object_size(value) > 0
        : json_is_number(value) ? json_number_value(value) != 0
                                : value != NULL)
        spec_refuse(b, "%s is not supported", key);
}

uint32_t spec_window(spec_builder *b, uint32_t otherwise) {
    if (!json_object_get(b->config, "sliding_window"))
        return otherwise;
    return member(b->config, "sliding_window") ? spec_size(b, "sliding_window", 0, SPEC_MAX_SIZE) : 0;
}

uint32_t spec_layer_window(spec_builder *b, uint32_t layer, bool slides, uint32_t window) {
    const json_t *types = member(b->config, "layer_types");
    const char *type = json_string_value(json_array_get(types, layer));
    if (!types)
        return slides ? window : 0;
    if (!type)
        spec_refuse(b, "layer_types must name the type of each layer");
    else if (window > 0 && strcmp(type, "sliding_attention") == 0)
        return window;
    else if (strcmp(type, "full_attention") != 0)
        spec_refuse(b, "layer_types: \"%s\" is not supported%s", type,
                    window ? "" : " without a sliding window");
    return 0;
}

int32_t spec_token(spec_builder *b, const char *key, int32_t otherwise) {
    const json_t *value = member(b->config, key);
    json_int_t token = value ? json_integer_value(value) : otherwise;
    if ((!value || json_is_integer(value)) && token >= 0 && token < b->spec->info.vocab_size)
        return (int32_t)token;
    spec_refuse(b, "%s must be a token of the vocabulary", key);
    return 0;
}

void spec_padding(spec_builder *b, int32_t otherwise) {
    json_int_t token = json_get_integer(b->config, "pad_token_id", -1);
    if (!json_object_get(b->config, "pad_token_id"))
        token = otherwise;
    else if (json_is_integer(json_object_get(b->config, "pad_token_id")) && token < 0)
        token += b->spec->info.vocab_size; /* PyTorch counts it from the end */
    b->padding = 1 + (uint32_t)token;
}

ops_activation spec_activation(spec_builder *b, const char *key, const char *otherwise) {
    static const struct {
        const char *name;
        ops_activation activation;
    } known[] = {
        {"gelu", OPS_GELU_ERF},
        {"gelu_python", OPS_GELU_ERF},
        {"gelu_new", OPS_GELU_TANH},
        {"gelu_fast", OPS_GELU_TANH},
        {"gelu_pytorch_tanh", OPS_GELU_TANH},
        {"relu", OPS_RELU},
        {"silu", OPS_SILU},
        {"swish", OPS_SILU},
        {"tanh", OPS_TANH},
    };
    const char *name = member(b->config, key) ? json_get_text(b->config, key, "") : otherwise;
    for (size_t i = 0; i < ARRAY_COUNT(known); i++)
        if (strcmp(name, known[i].name) == 0)
            return known[i].activation;
    spec_refuse(b, "%s \"%s\" is not supported", key, name);
    return OPS_IDENTITY;
}

attention_block spec_even_heads(spec_builder *b, const char *key, uint32_t otherwise) {
    uint32_t hidden = b->spec->info.hidden_size;
    uint32_t heads = spec_size(b, key, otherwise, SPEC_MAX_HEADS);
    uint32_t head_size = hidden / heads;
    if (hidden % heads != 0 || head_size > SPEC_MAX_HEAD_SIZE) {
        spec_refuse(b, "%s (%u) does not divide the hidden size (%u) into heads of at most %d", key, heads,
                    hidden, SPEC_MAX_HEAD_SIZE);
        head_size = 1;
    }
    return (attention_block){
        .heads = heads, .kv_heads = heads, .head_size = head_size, .scale = (float)(1 / sqrt(head_size))};
}

void spec_refuse_head_dim(spec_builder *b, uint32_t head_size) {
    if (spec_size(b, "head_dim", head_size, SPEC_MAX_HEAD_SIZE) != head_size)
        spec_refuse(b, "head_dim must be the hidden size over the number of heads");
}

const char *const *spec_labels(arena *memory, const json_t *id2label, size_t count) {
    const char **labels = ARENA_NEW(memory, const char *, count);
    for (size_t i = 0; labels && i < count; i++) {
        char id[24];
        snprintf(id, sizeof id, "%zu", i);
        const char *name = json_get_text(id2label, id, NULL);
        labels[i] = name ? arena_strdup(memory, name) : arena_printf(memory, "LABEL_%zu", i);
    }
    return memory->failed ? NULL : labels;
}

const char *drover_problem_type_name(drover_problem_type type) {
    if (type == DROVER_PROBLEM_REGRESSION)
        return "regression";
    return type == DROVER_PROBLEM_MULTI_LABEL ? "multi_label_classification" : "single_label_classification";
}

bool spec_problem_type(const json_t *object, size_t count, drover_problem_type *type) {
    const char *name = json_get_text(object, "problem_type", NULL);
    for (*type = 0; name && *type <= DROVER_PROBLEM_REGRESSION; ++*type)
        if (strcmp(name, drover_problem_type_name(*type)) == 0)
            return true;
    *type = count == 1 ? DROVER_PROBLEM_REGRESSION : DROVER_PROBLEM_SINGLE_LABEL;
    return !name;
}
