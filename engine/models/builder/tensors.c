/* Finding a spec's tensors in the checkpoint, under any of the names that they have gone by. */
#include "engine/models/builder/builder.h"

#include "common/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 160, COMPARED_VALUES = 1 << 16 };

static bool building(spec_builder *b) {
    if (b->status == DROVER_OK)
        b->status = arena_status(&b->spec->memory, b->err);
    return b->status == DROVER_OK && b->stored;
}

bool spec_begin_stack(spec_builder *b, spec_stack *stack, uint32_t layer_count) {
    stack->layers = ARENA_NEW(&b->spec->memory, transformer_layer, layer_count);
    stack->layer_count = stack->layers ? layer_count : 0;
    b->spec->info.layers += stack->layer_count;
    for (uint32_t i = 0; i < stack->layer_count; i++)
        stack->layers[i].mlp.activation = b->activation;
    return building(b) || b->status == DROVER_OK;
}

void spec_enter_layer(spec_builder *b, const char *path, uint32_t index) {
    snprintf(b->scope, sizeof b->scope, "%s.%u.", path, index);
    /* An encoder's layers come before the body's. */
    b->layer = (int32_t)(index + (b->spec->body.layers ? b->spec->encoder.layer_count : 0));
}

void spec_enter(spec_builder *b, const char *path) {
    snprintf(b->scope, sizeof b->scope, "%s%s", path, *path ? "." : "");
    b->layer = -1;
}

/* ---- Finding ---- */

static const weights_tensor *find_part(const spec_builder *b, const char *name, const char *part) {
    char full[NAME_BYTES];
    if (!b->stored)
        return NULL;
    snprintf(full, sizeof full, "%s%s.%s", b->scope, name, part);
    const weights_tensor *found = weights_find(b->stored, full);
    if (!found && text_starts_with(full, b->base_prefix))
        found = weights_find(b->stored, full + strlen(b->base_prefix));
    return found;
}

static const weights_tensor *find(const spec_builder *b, const char *name, const char *part) {
    const weights_tensor *found = find_part(b, name, part);
    if (!found && text_ends_with(name, "LayerNorm"))
        found = find_part(b, name, strcmp(part, "weight") == 0 ? "gamma" : "beta");
    return found;
}

bool spec_has(spec_builder *b, const char *name) {
    return find(b, name, "weight") != NULL;
}

static drover_status check_stored(const spec_builder *b, const parameter *wanted,
                                  const weights_tensor *found) {
    if (!found)
        return error_input(b->err, "%s: the weights lack %s, which config.json calls for", b->label,
                           wanted->name);
    if (!spec_is_float(found))
        return error_input(b->err, "%s: %s: %s is stored as %s; quantised weights are not supported",
                           b->label, found->file, found->name, found->dtype_name);
    weights_tensor expected = {.rank = wanted->is_vector ? 1 : 2, .shape = {wanted->rows, wanted->cols}};
    if (wanted->is_vector || wanted->conv1d)
        expected = (weights_tensor){.rank = expected.rank, .shape = {wanted->cols, wanted->rows}};
    if (found->rank == expected.rank && found->shape[0] == expected.shape[0] &&
        (found->rank == 1 || found->shape[1] == expected.shape[1]))
        return DROVER_OK;
    char has[SPEC_SHAPE_BYTES], needs[SPEC_SHAPE_BYTES];
    return error_input(b->err, "%s: %s: %s has the shape %s, but config.json calls for %s", b->label,
                       found->file, found->name, spec_shape_text(found, has),
                       spec_shape_text(&expected, needs));
}

/* ---- Adding ---- */

static const parameter *add_found(spec_builder *b, const char *name, const char *part, parameter wanted,
                                  const weights_tensor *found) {
    model_spec *spec = b->spec;
    wanted.name = arena_printf(&spec->memory, "%s%s.%s", b->scope, name, part);
    wanted.layer = b->layer;
    wanted.stored_name = arena_strdup(&spec->memory, found ? found->name : "");
    if (!building(b) || (b->status = check_stored(b, &wanted, found)) != DROVER_OK)
        return NULL;
    spec->info.parameters += (uint64_t)wanted.rows * wanted.cols;
    spec->parameters[spec->parameter_count] = wanted;
    return &spec->parameters[spec->parameter_count++];
}

static const parameter *add(spec_builder *b, const char *name, const char *part, parameter wanted) {
    return add_found(b, name, part, wanted, find(b, name, part));
}

static const parameter *add_vector(spec_builder *b, const char *name, const char *part, uint32_t width) {
    return add(b, name, part, (parameter){.rows = 1, .cols = width, .is_vector = true});
}

static const linear_layer *add_module(spec_builder *b, const char *name, linear_layer linear,
                                      spec_place place) {
    model_spec *spec = b->spec;
    const char *full = arena_printf(&spec->memory, "%s%s", b->scope, name);
    if (!building(b))
        return NULL;
    size_t index = linear.site = spec->info.module_count++;
    b->modules[index] =
        (drover_module_info){full, (uint32_t)linear.weight->cols, (uint32_t)linear.weight->rows, b->layer};
    spec->linears[index] = linear;
    spec->places[index] = place;
    return &spec->linears[index];
}

/* A classifier is small, and a new head may start as a copy of it, so it is kept like a table. */
static const linear_layer *add_linear(spec_builder *b, const char *name, uint32_t in, uint32_t out, bool bias,
                                      spec_place place) {
    bool inside = place == SPEC_IN_LAYER;
    parameter weight = {
        .rows = out, .cols = in, .role = inside ? PACKED_LAYER : PACKED_TABLE, .conv1d = inside && b->conv1d};
    linear_layer linear = {.weight = add(b, name, "weight", weight)};
    linear.bias = bias ? add_vector(b, name, "bias", out) : NULL;
    return add_module(b, name, linear, place);
}

const linear_layer *spec_add_linear(spec_builder *b, const char *name, uint32_t in, uint32_t out, bool bias) {
    return add_linear(b, name, in, out, bias, SPEC_IN_LAYER);
}

const parameter *spec_add_table(spec_builder *b, const char *name, uint32_t rows, packed_role role) {
    return add(
        b, name, "weight",
        (parameter){
            .rows = rows, .cols = b->spec->info.hidden_size, .role = role, .short_sums = b->short_sums});
}

norm_layer spec_add_norm(spec_builder *b, const char *name, uint32_t width) {
    norm_layer norm = b->norm;
    norm.gain = add_vector(b, name, "weight", width);
    norm.bias = norm.centre && !b->unbiased_norms ? add_vector(b, name, "bias", width) : NULL;
    return norm;
}

/* ---- Tied embeddings ---- */

const parameter *spec_add_tokens(spec_builder *b, const char *name, bool tied) {
    const drover_model_info *info = &b->spec->info;
    const weights_tensor *found = find(b, name, "weight");
    if (!found && tied && b->stored)
        found = weights_find(b->stored, "lm_head.weight");
    parameter wanted = {
        .rows = info->vocab_size, .cols = info->hidden_size, .padding = b->padding, .role = PACKED_HEAD};
    return add_found(b, name, "weight", wanted, found);
}

static drover_status compare(const weights *stored, const weights_tensor *first, const weights_tensor *second,
                             bool *equal, drover_error *err) {
    *equal = first->rows == second->rows && first->row_elements == second->row_elements;
    if (first == second || !*equal)
        return DROVER_OK;
    size_t width = first->row_elements;
    size_t step = COMPARED_VALUES / width + 1;
    float *values = malloc(2 * step * width * sizeof *values);
    drover_status status = values ? DROVER_OK : error_memory(err);
    for (size_t row = 0; status == DROVER_OK && *equal && row < first->rows; row += step) {
        size_t count = first->rows - row < step ? first->rows - row : step;
        status = weights_read_f32(stored, first, row, count, values, err);
        if (status == DROVER_OK)
            status = weights_read_f32(stored, second, row, count, values + count * width, err);
        if (status == DROVER_OK)
            *equal =
                memcmp((char *)values, (char *)(values + count * width), count * width * sizeof *values) == 0;
    }
    free(values);
    return status;
}

void spec_add_lm_head(spec_builder *b, bool tied) {
    model_spec *spec = b->spec;
    spec_enter(b, "");
    const char *name = spec_has(b, "embed_out") ? "embed_out" : "lm_head"; /* GPT-NeoX is stored so */
    const weights_tensor *own = find(b, name, "weight");
    if (!building(b) || (!own && !tied && spec_has(b, "score")))
        return; /* a classifier's checkpoint has no output head */
    if (tied && own)
        b->status =
            compare(b->stored, weights_find(b->stored, spec->body.tokens->stored_name), own, &tied, b->err);
    const parameter *weight =
        tied ? spec->body.tokens : spec_add_table(b, name, spec->info.vocab_size, PACKED_HEAD);
    spec->lm_head = add_module(b, "lm_head", (linear_layer){.weight = weight}, SPEC_LM_HEAD);
}

/* ---- Classifiers ---- */

/* Heads for other tasks go by the same names. */
static bool classifies_sequences(const spec_builder *b) {
    const char *name = json_string_value(json_array_get(json_object_get(b->config, "architectures"), 0));
    return !name || !(text_ends_with(name, "TokenClassification") || text_ends_with(name, "MultipleChoice"));
}

void spec_add_classifier(spec_builder *b, const char *dense_name, ops_activation activation,
                         const char *out_name) {
    model_spec *spec = b->spec;
    spec_classifier *classifier = &spec->classifier;
    uint32_t hidden = spec->info.hidden_size;
    classifier->dense_name = dense_name;
    classifier->out_name = out_name;
    classifier->activation = activation;
    spec_enter(b, "");
    if (dense_name) {
        if (!spec_has(b, dense_name))
            return;
        bool in_base = classifier->fixed_dense || text_starts_with(dense_name, b->base_prefix);
        classifier->dense_place = in_base ? SPEC_POOLER : SPEC_CLASSIFIER;
        classifier->dense =
            add_linear(b, dense_name, hidden, hidden, !b->unbiased_dense, classifier->dense_place);
    }
    const weights_tensor *out = find(b, out_name, "weight");
    if (!out || !classifies_sequences(b))
        return;
    uint32_t labels = out->rows >= 1 && out->rows <= DROVER_MAX_LABELS ? (uint32_t)out->rows : 1;
    classifier->out = add_linear(b, out_name, hidden, labels, dense_name != NULL, SPEC_CLASSIFIER);
    spec->info.labels = spec_labels(&spec->memory, json_object_get(b->config, "id2label"), labels);
    spec->info.label_count = labels;
    if (!spec_problem_type(b->config, labels, &classifier->problem_type))
        spec_refuse(b, SPEC_BAD_PROBLEM_TYPE);
}
