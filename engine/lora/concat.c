/* Sums of adapters: [s1 B1, s2 B2] [A1; A2] = s1 B1 A1 + s2 B2 A2, an adapter of scale 1. */
#include "engine/lora/adapter.h"

#include "engine/kernels/float_mode.h"
#include "engine/lora/embeddings/embeddings.h"

#include <string.h>

/* Factors on a part of the model's classifier do nothing once a head replaces that part. */
static bool is_replaced(const adapter_head *head, const char *module) {
    return (head->dense.name && strcmp(head->dense.name, module) == 0) ||
           (head->out.name && strcmp(head->out.name, module) == 0);
}

static drover_status add_ranks(drover_adapter *sum, const drover_adapter *part, const adapter_head *head,
                               drover_error *err) {
    for (size_t i = 0; i < drover_adapter_module_count(part); i++) {
        adapter_module module = adapter_modules(part)[i];
        adapter_module *known = adapter_find_module(sum, module.name);
        module.scale = 1;
        if (is_replaced(head, module.name))
            continue;
        if (!known) {
            TRY(adapter_add_module(sum, module, err));
            continue;
        }
        if (known->in != module.in || known->out != module.out)
            return error_input(err, "the adapters are for different models: %s has two shapes", module.name);
        known->rank += module.rank;
        if (known->rank > DROVER_ADAPTER_MAX_RANK)
            return error_input(err, "the ranks of %s add up to more than %d", module.name,
                               DROVER_ADAPTER_MAX_RANK);
    }
    return DROVER_OK;
}

static void copy_factors(const drover_adapter *sum, const adapter_module *module,
                         const drover_adapter *const *parts, size_t count) {
    size_t first = 0;
    for (size_t p = 0; p < count; p++) {
        const adapter_module *from = adapter_find_module(parts[p], module->name);
        if (!from)
            continue;
        memcpy(adapter_a(sum, module) + first * module->in, adapter_a(parts[p], from),
               (size_t)from->rank * from->in * sizeof(float));
        const float *b = adapter_b(parts[p], from);
        float *joined = adapter_b(sum, module) + first;
        for (size_t row = 0; row < module->out; row++)
            for (size_t r = 0; r < from->rank; r++)
                joined[row * module->rank + r] = from->scale * b[row * from->rank + r];
        first += from->rank;
    }
}

static uint32_t commonest_rank(const drover_adapter *adapter) {
    uint32_t uses[DROVER_ADAPTER_MAX_RANK + 1] = {0};
    uint32_t commonest = 0;
    for (size_t i = 0; i < drover_adapter_module_count(adapter); i++) {
        uint32_t rank = adapter_modules(adapter)[i].rank;
        if (++uses[rank] > uses[commonest])
            commonest = rank;
    }
    return commonest;
}

/* Lists each module by its whole name, with an alpha that equals its rank. */
static drover_status write_config(drover_adapter *sum, const drover_adapter *last, drover_error *err) {
    int usual = (int)commonest_rank(sum);
    json_t *targets = json_array(), *ranks = json_object();
    sum->config = json_pack("{s:i, s:i, s:f, s:o, s:b}", "r", usual, "lora_alpha", usual, "lora_dropout",
                            json_get_double(last->config, "lora_dropout", 0), "target_modules", targets,
                            "fan_in_fan_out", json_is_true(json_object_get(last->config, "fan_in_fan_out")));
    int failed = !sum->config || !ranks;
    for (size_t i = 0; !failed && i < drover_adapter_module_count(sum); i++) {
        const adapter_module *module = &adapter_modules(sum)[i];
        failed = json_array_append_new(targets, json_from_text(module->name));
        if (module->rank != (uint32_t)usual)
            failed |= json_object_set_new(ranks, module->name, json_integer(module->rank));
    }
    if (!failed && json_object_size(ranks) > 0)
        failed = json_object_set(sum->config, "rank_pattern", ranks) |
                 json_object_set(sum->config, "alpha_pattern", ranks);
    json_decref(ranks);
    sum->dropout = last->dropout;
    return failed ? error_memory(err) : DROVER_OK;
}

static drover_status build(drover_adapter *sum, const drover_adapter *const *parts, size_t count,
                           drover_error *err) {
    const drover_adapter *last = parts[count - 1];
    for (size_t p = 0; p < count; p++)
        TRY(add_ranks(sum, parts[p], &last->head, err));
    TRY(adapter_lay_out(sum, err));
    for (size_t i = 0; i < drover_adapter_module_count(sum); i++)
        copy_factors(sum, &adapter_modules(sum)[i], parts, count);
    TRY(embeddings_concat(sum, parts, count, err));
    TRY(drover_adapter_set_head(sum, last, err));
    return write_config(sum, last, err);
}

drover_status adapter_concat(const drover_adapter *const *parts, size_t count, drover_adapter **adapter,
                             drover_error *err) {
    *adapter = NULL;
    if (count == 0)
        return error_input(err, "there are no adapters to join");
    TRY(adapter_new(adapter, err));
    return adapter_finish(build(*adapter, parts, count, err), adapter);
}

drover_status drover_adapter_concat(const drover_adapter *const *parts, size_t count,
                                    drover_adapter **adapter, drover_error *err) {
    FLOAT_DEFAULTS;
    TRY(adapter_concat(parts, count, adapter, err));
    return adapter_finish(embeddings_check_savable(*adapter, err), adapter);
}
