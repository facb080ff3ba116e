#include "cli/commands/adapter/summary.h"

#include <drover/analysis.h>

#include "cli/output/output.h"
#include "common/text.h"

#include <math.h>

enum { SHOWN_SINGULAR_VALUES = 3 };

static uint64_t module_parameters(const drover_adapter_module *module) {
    return module->rank * ((uint64_t)module->in + module->out);
}

static uint64_t factor_parameters(const drover_adapter *adapter) {
    uint64_t count = 0;
    for (size_t i = 0; i < drover_adapter_module_count(adapter); i++) {
        drover_adapter_module module = drover_adapter_get_module(adapter, i);
        count += module_parameters(&module);
    }
    return count;
}

uint64_t adapter_summary_head_parameters(const drover_adapter *adapter) {
    return drover_adapter_total_parameters(adapter) - factor_parameters(adapter);
}

/* ---- JSON ---- */

static drover_status add_spectrum(const drover_adapter_module *module, json_t *row, drover_error *err) {
    double values[DROVER_ADAPTER_MAX_RANK], squares = 0;
    TRY(drover_update_singular_values(module, values, err));
    json_t *list = json_array();
    int failed = json_object_set_new(row, "singular_values", list);
    for (size_t i = 0; !failed && i < module->rank; i++) {
        failed = json_array_append_new(list, json_from_double(values[i]));
        squares += values[i] * values[i];
    }
    failed |= json_object_set_new(row, "update_norm", json_from_double(sqrt(squares)));
    failed |= json_object_set_new(row, "effective_rank",
                                  json_from_double(drover_effective_rank(values, module->rank)));
    return failed ? error_memory(err) : DROVER_OK;
}

static json_t *module_json(const drover_adapter_module *module) {
    json_int_t parameters = (json_int_t)module_parameters(module),
               original = (json_int_t)module->in * module->out;
    int rank = (int)module->rank;
    return json_pack("{s:o, s:[i, i], s:[i, i], s:i, s:o, s:I, s:I, s:f, s:n, s:n, s:n}", "name",
                     json_from_text(module->name), "a_shape", rank, (int)module->in, "b_shape",
                     (int)module->out, rank, "rank", rank, "scale", json_from_float(module->scale),
                     "parameters", parameters, "original_parameters", original, "compression_ratio",
                     (double)original / (double)parameters, "update_norm", "effective_rank",
                     "singular_values");
}

drover_status adapter_summary_fill(const adapter_subject *subject, json_t *summary, drover_error *err) {
    json_int_t total = (json_int_t)factor_parameters(subject->adapter) + (json_int_t)subject->head_parameters;
    const drover_model_info *base = subject->base;
    json_t *modules = json_array();
    json_t *totals = json_pack(
        "{s:I, s:I, s:I, s:o, s:o, s:o}", "total_parameters", total, "head_parameters",
        (json_int_t)subject->head_parameters, "bytes", total * (json_int_t)sizeof(float), "base_parameters",
        base ? json_integer((json_int_t)base->parameters) : json_null(), "share_of_base",
        base ? json_real((double)total / (double)base->parameters) : json_null(), "modules", modules);
    if (json_object_update_new(summary, totals) != 0)
        return error_memory(err);
    for (size_t i = 0; i < drover_adapter_module_count(subject->adapter); i++) {
        drover_adapter_module module = drover_adapter_get_module(subject->adapter, i);
        json_t *row = module_json(&module);
        if (json_array_append_new(modules, row) != 0)
            return error_memory(err);
        if (subject->trained)
            TRY(add_spectrum(&module, row, err));
    }
    return DROVER_OK;
}

/* ---- Text ---- */

static char *count_of(const json_t *object, const char *key, char text[TEXT_NUMBER_BYTES]) {
    return text_from_count((uint64_t)json_get_integer(object, key, 0), text);
}

static void shape_cell(output_table *table, const json_t *shape) {
    output_table_cell(table, "%lld x %lld", json_integer_value(json_array_get(shape, 0)),
                      json_integer_value(json_array_get(shape, 1)));
}

static void spectrum_cell(output_table *table, const json_t *values) {
    buffer text = {0};
    for (size_t i = 0; i < json_array_size(values) && i < SHOWN_SINGULAR_VALUES; i++)
        buffer_printf(&text, "%s%.3g", i ? ", " : "", json_number_value(json_array_get(values, i)));
    output_table_cell(table, "%s", text.size ? text.data : "-");
    buffer_free(&text);
}

static void print_totals(const json_t *summary) {
    char first[TEXT_NUMBER_BYTES], second[TEXT_NUMBER_BYTES];
    size_t modules = json_array_size(json_object_get(summary, "modules"));
    output_printf("%s parameters in %zu module%s", count_of(summary, "total_parameters", first), modules,
                  modules == 1 ? "" : "s");
    if (json_get_integer(summary, "head_parameters", 0) > 0)
        output_printf(" and a head of %s", count_of(summary, "head_parameters", first));
    output_printf(": %s in fp32", text_from_bytes((uint64_t)json_get_integer(summary, "bytes", 0), first));
    if (json_get_integer(summary, "base_parameters", 0) > 0)
        output_printf(", %.3g%% of the base's %s", 100 * json_get_double(summary, "share_of_base", 0),
                      count_of(summary, "base_parameters", second));
    output_printf(".\n");
}

drover_status adapter_summary_print(const json_t *summary, drover_error *err) {
    const json_t *modules = json_object_get(summary, "modules");
    output_table table;
    output_table_begin(&table,
                       "module|>A|>B|>parameters|>original|>ratio|>norm|>effective rank|top singular values");
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const json_t *row = json_array_get(modules, i);
        char text[TEXT_NUMBER_BYTES];
        output_table_cell(&table, "%s", json_get_text(row, "name", ""));
        shape_cell(&table, json_object_get(row, "a_shape"));
        shape_cell(&table, json_object_get(row, "b_shape"));
        output_table_cell(&table, "%s", count_of(row, "parameters", text));
        output_table_cell(&table, "%s", count_of(row, "original_parameters", text));
        output_table_number(&table, json_object_get(row, "compression_ratio"), 1, "%.1f");
        output_table_number(&table, json_object_get(row, "update_norm"), 1, "%.4f");
        output_table_number(&table, json_object_get(row, "effective_rank"), 1, "%.2f");
        spectrum_cell(&table, json_object_get(row, "singular_values"));
    }
    TRY(output_table_end(&table, err));
    print_totals(summary);
    return DROVER_OK;
}
