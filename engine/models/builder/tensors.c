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
    stack->layers = ARENA_NEW(&b->spec->memory, spec_layer, layer_count);
    stack->layer_count = layer_count;
    return building(b) || b->status == DROVER_OK;
}

void spec_enter_layer(spec_builder *b, const char *path, uint32_t index) {
    snprintf(b->scope, sizeof b->scope, "%s.%u.", path, index);
    b->layer = (int32_t)b->spec->info.layers++;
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

static drover_status check_stored(const spec_builder *b, const spec_tensor *wanted,
                                  const weights_tensor *found) {
    if (!found)
        return error_input(b->err, "%s: the weights lack %s, which config.json calls for", b->label,
                           wanted->name);
    if (!spec_is_float(found))
        return error_input(b->err, "%s: %s: %s is stored as %s; quantised weights are not supported",
                           b->label, found->file, found->name, found->dtype_name);
    weights_tensor expected = {.rank = wanted->in ? 2 : 1};
    expected.shape[wanted->conv1d] = wanted->out;
    expected.shape[!wanted->conv1d] = wanted->in;
    if (found->rank == expected.rank && found->shape[0] == expected.shape[0] &&
        (found->rank == 1 || found->shape[1] == expected.shape[1]))
        return DROVER_OK;
    char has[SPEC_SHAPE_BYTES], needs[SPEC_SHAPE_BYTES];
    return error_input(b->err, "%s: %s: %s has the shape %s, but config.json calls for %s", b->label,
                       found->file, found->name, spec_shape_text(found, has),
                       spec_shape_text(&expected, needs));
}

/* ---- Adding ---- */

static const spec_tensor *add_found(spec_builder *b, const char *name, const char *part, spec_tensor wanted,
                                    const weights_tensor *found) {
    model_spec *spec = b->spec;
    wanted.name = arena_printf(&spec->memory, "%s%s.%s", b->scope, name, part);
    wanted.stored_name = arena_strdup(&spec->memory, found ? found->name : "");
    if (!building(b) || (b->status = check_stored(b, &wanted, found)) != DROVER_OK)
        return NULL;
    spec->info.parameters += (uint64_t)wanted.out * (wanted.in ? wanted.in : 1);
    spec->tensors[spec->tensor_count] = wanted;
    return &spec->tensors[spec->tensor_count++];
}

static const spec_tensor *add(spec_builder *b, const char *name, const char *part, spec_tensor wanted) {
    return add_found(b, name, part, wanted, find(b, name, part));
}

static const spec_linear *add_module(spec_builder *b, const char *name, spec_linear linear) {
    model_spec *spec = b->spec;
    const char *full = arena_printf(&spec->memory, "%s%s", b->scope, name);
    if (!building(b))
        return NULL;
    size_t index = spec->info.module_count++;
    b->modules[index] = (drover_module_info){full, linear.weight->in, linear.weight->out, b->layer};
    spec->linears[index] = linear;
    return &spec->linears[index];
}

/* A classifier is small, and a new head may start as a copy of it, so it is kept like a table. */
static const spec_linear *add_linear(spec_builder *b, const char *name, uint32_t in, uint32_t out, bool bias,
                                     spec_place place) {
    spec_tensor weight = {.out = out,
                          .in = in,
                          .role = place == SPEC_IN_LAYER ? PACKED_LAYER : PACKED_TABLE,
                          .conv1d = place == SPEC_IN_LAYER && b->conv1d};
    spec_linear linear = {.weight = add(b, name, "weight", weight), .place = place};
    if (bias)
        linear.bias = add(b, name, "bias", (spec_tensor){.out = out});
    return add_module(b, name, linear);
}

const spec_linear *spec_add_linear(spec_builder *b, const char *name, uint32_t in, uint32_t out, bool bias) {
    return add_linear(b, name, in, out, bias, SPEC_IN_LAYER);
}

const spec_tensor *spec_add_table(spec_builder *b, const char *name, uint32_t rows, packed_role role) {
    return add(b, name, "weight", (spec_tensor){.out = rows, .in = b->spec->info.hidden_size, .role = role});
}

spec_norm spec_add_norm(spec_builder *b, const char *name, uint32_t width) {
    spec_norm norm = {.gain = add(b, name, "weight", (spec_tensor){.out = width})};
    if (!b->spec->rms_norm)
        norm.bias = add(b, name, "bias", (spec_tensor){.out = width});
    return norm;
}

/* ---- Tied embeddings ---- */

const spec_tensor *spec_add_tokens(spec_builder *b, const char *name, bool tied) {
    const drover_model_info *info = &b->spec->info;
    const weights_tensor *found = find(b, name, "weight");
    if (!found && tied && b->stored)
        found = weights_find(b->stored, "lm_head.weight");
    spec_tensor wanted = {.out = info->vocab_size, .in = info->hidden_size, .role = PACKED_HEAD};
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
    const weights_tensor *own = find(b, "lm_head", "weight");
    if (!building(b) || (!own && !tied && spec_has(b, "score")))
        return; /* a classifier's checkpoint has no output head */
    if (tied && own)
        b->status =
            compare(b->stored, weights_find(b->stored, spec->body.tokens->stored_name), own, &tied, b->err);
    const spec_tensor *weight =
        tied ? spec->body.tokens : spec_add_table(b, "lm_head", spec->info.vocab_size, PACKED_HEAD);
    spec->lm_head = add_module(b, "lm_head", (spec_linear){.weight = weight, .place = SPEC_LM_HEAD});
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
    *classifier = (spec_classifier){.dense_name = dense_name, .out_name = out_name, .activation = activation};
    spec_enter(b, "");
    if (dense_name) {
        if (!spec_has(b, dense_name))
            return;
        spec_place place = text_starts_with(dense_name, b->base_prefix) ? SPEC_POOLER : SPEC_CLASSIFIER;
        classifier->dense = add_linear(b, dense_name, hidden, hidden, true, place);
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
