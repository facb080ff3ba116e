#include "engine/lora/adapter.h"

#include "engine/lora/embeddings/embeddings.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- Building ---- */

drover_status adapter_new(drover_adapter **adapter, drover_error *err) {
    *adapter = calloc(1, sizeof **adapter);
    return *adapter ? DROVER_OK : error_memory(err);
}

drover_status adapter_finish(drover_status status, drover_adapter **adapter) {
    if (status != DROVER_OK) {
        drover_adapter_free(*adapter);
        *adapter = NULL;
    }
    return status;
}

void drover_adapter_free(drover_adapter *adapter) {
    if (!adapter)
        return;
    arena_free(&adapter->memory);
    json_decref(adapter->config);
    buffer_free(&adapter->modules);
    free(adapter->values);
    free(adapter);
}

drover_status adapter_add_module(drover_adapter *adapter, adapter_module module, drover_error *err) {
    module.name = arena_strdup(&adapter->memory, module.name);
    TRY(arena_status(&adapter->memory, err));
    buffer_append(&adapter->modules, &module, sizeof module);
    return buffer_status(&adapter->modules, err);
}

static int compare_modules(const void *left, const void *right) {
    const adapter_module *a = left, *b = right;
    if (a->order != b->order)
        return a->order < b->order ? -1 : 1;
    return strverscmp(a->name, b->name);
}

drover_status adapter_lay_out(drover_adapter *adapter, drover_error *err) {
    size_t count = drover_adapter_module_count(adapter);
    if (count == 0)
        return error_input(err, "the adapter changes no module");
    adapter_module *modules = adapter_modules(adapter);
    qsort(modules, count, sizeof *modules, compare_modules);
    for (size_t i = 0; i < count; i++) {
        modules[i].offset = adapter->body_count;
        adapter->body_count += modules[i].rank * ((size_t)modules[i].in + modules[i].out);
    }
    adapter->value_count = adapter->body_count;
    adapter->values = calloc(adapter->value_count + PARAMETER_SET_SPARE, sizeof *adapter->values);
    return adapter->values ? DROVER_OK : error_memory(err);
}

drover_status adapter_shape_head(drover_adapter *adapter, adapter_head head, drover_error *err) {
    adapter_dense *parts[] = {&head.dense, &head.out};
    size_t count = adapter->body_count;
    for (size_t i = 0; i < ARRAY_COUNT(parts); i++) {
        parts[i]->weight_offset = count;
        count += (size_t)parts[i]->out * parts[i]->in;
    }
    for (size_t i = 0; i < ARRAY_COUNT(parts); i++) {
        parts[i]->bias_offset = count;
        count += parts[i]->has_bias ? parts[i]->out : 0;
    }
    const char **labels = ARENA_NEW(&adapter->memory, const char *, head.out.out);
    for (size_t i = 0; labels && i < head.out.out; i++)
        labels[i] = arena_strdup(&adapter->memory, head.labels[i]);
    TRY(arena_status(&adapter->memory, err));
    float *values = realloc(adapter->values, (count + PARAMETER_SET_SPARE) * sizeof *values);
    if (!values)
        return error_memory(err);
    memset(values + adapter->body_count, 0,
           (count + PARAMETER_SET_SPARE - adapter->body_count) * sizeof *values);
    head.labels = labels;
    adapter->head = head;
    adapter->values = values;
    adapter->value_count = count;
    return DROVER_OK;
}

/* ---- Reading ---- */

size_t drover_adapter_module_count(const drover_adapter *adapter) {
    return BUFFER_COUNT(&adapter->modules, adapter_module);
}

drover_adapter_module drover_adapter_get_module(const drover_adapter *adapter, size_t index) {
    const adapter_module *module = &adapter_modules(adapter)[index];
    return (drover_adapter_module){.name = module->name,
                                   .in = module->in,
                                   .out = module->out,
                                   .rank = module->rank,
                                   .scale = module->scale,
                                   .a = adapter_a(adapter, module),
                                   .b = adapter_b(adapter, module)};
}

adapter_module *adapter_find_module(const drover_adapter *adapter, const char *name) {
    for (size_t i = 0; i < drover_adapter_module_count(adapter); i++)
        if (strcmp(adapter_modules(adapter)[i].name, name) == 0)
            return &adapter_modules(adapter)[i];
    return NULL;
}

/* Of all the families' heads, only a decoder's has no bias. */
bool adapter_head_trains(const drover_adapter *adapter) {
    return adapter->head.typed || adapter->head.out.has_bias;
}

size_t adapter_bias_count(const drover_adapter *adapter) {
    return adapter_head_trains(adapter) ? adapter->value_count - adapter->head.dense.bias_offset : 0;
}

uint64_t drover_adapter_trainable_parameters(const drover_adapter *adapter) {
    return adapter_head_trains(adapter) ? adapter->value_count : adapter->body_count;
}

uint64_t drover_adapter_total_parameters(const drover_adapter *adapter) {
    return adapter->value_count;
}

size_t drover_adapter_label_count(const drover_adapter *adapter) {
    return adapter->head.out.out;
}

const char *drover_adapter_label(const drover_adapter *adapter, size_t index) {
    return adapter->head.labels[index];
}

drover_problem_type drover_adapter_problem_type(const drover_adapter *adapter) {
    return adapter->head.problem_type;
}

const char *drover_adapter_base_name(const drover_adapter *adapter) {
    return adapter->base_name;
}

/* ---- Whether it fits a model ---- */

static drover_status check_head_fit(const adapter_head *head, const model_spec *spec, drover_error *err) {
    const spec_classifier *classifier = &spec->classifier;
    if (strcmp(head->out.name, classifier->out_name) != 0 ||
        (head->dense.name &&
         (!classifier->dense_name || strcmp(head->dense.name, classifier->dense_name) != 0)))
        return error_input(err, WRONG_BASE "its head is not that of a %s model", spec->info.family);
    if (head->out.in != spec->info.hidden_size)
        return error_input(err, WRONG_BASE "its head reads %u values, and this model's hidden size is %u",
                           head->out.in, spec->info.hidden_size);
    if (classifier->dense_name && !classifier->dense && !head->dense.name)
        return error_input(err,
                           "the head needs %s, which neither the adapter nor the model holds; PEFT saves it "
                           "only if modules_to_save names it",
                           classifier->dense_name);
    return DROVER_OK;
}

drover_status adapter_check_fit(const drover_adapter *adapter, const model_spec *spec, drover_error *err) {
    for (size_t i = 0; i < drover_adapter_module_count(adapter); i++) {
        const adapter_module *module = &adapter_modules(adapter)[i];
        ptrdiff_t index = spec_find_module(spec, module->name);
        if (index < 0)
            return error_input(err, WRONG_BASE "this %s model has no %s", spec->info.family, module->name);
        const drover_module_info *target = &spec->info.modules[index];
        if (target->in != module->in || target->out != module->out)
            return error_input(err, WRONG_BASE "its %s maps %u values to %u, and this model's %u to %u",
                               module->name, module->in, module->out, target->in, target->out);
    }
    TRY(embeddings_check_fit(adapter, spec, err));
    return adapter->head.out.name ? check_head_fit(&adapter->head, spec, err) : DROVER_OK;
}

float adapter_row_mark(const float *row, size_t width) {
    double sum = 0;
    uint64_t signs = 0;
    for (size_t i = 0; i < width; i++, signs >>= 1) {
        if (i % 64 == 0)
            signs = random_at(0, i);
        sum += signs & 1 ? row[i] : -row[i];
    }
    return (float)sum;
}

drover_status adapter_check_lm_head_row(const drover_adapter *adapter, size_t index, const float *row,
                                        size_t width, drover_error *err) {
    /* A mark is about as large as its row is long. Rounding to 8 bits moves it by under 1% of that, but
     * fp16 rounds a tiny row to nothing. */
    double tolerance = 0.1 * sqrt(ops_sum_squares(row, width)) + 0x1p-24 * (double)width;
    if (fabs((double)adapter_row_mark(row, width) - adapter->lm_head_marks[index]) <= tolerance)
        return DROVER_OK;
    return error_input(err, WRONG_BASE "its lm_head.base_layer.weight differs from this model's at token %zu",
                       index);
}
