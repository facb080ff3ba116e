#include <drover/analysis.h>

#include "cli/commands/adapter/input.h"
#include "cli/commands/commands.h"
#include "cli/output/output.h"
#include "client/prepare/base_name.h"
#include "common/log.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Two updates' inner products. Those of a layer, or of the whole, are the sums of its modules'. */
typedef struct {
    double aa, bb, ab;
} products;

typedef struct {
    const char *name;
    size_t layer_length; /* of the name's start that names its layer: "transformer.h.3" */
    products sums;
} compared;

static size_t layer_length(const char *name) {
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        size_t digits = strspn(dot + 1, "0123456789");
        if (digits > 0 && dot[1 + digits] == '.')
            return (size_t)(dot - name) + 1 + digits;
    }
    return strlen(name);
}

static bool find_module(const drover_adapter *adapter, const char *name, drover_adapter_module *module) {
    for (size_t i = 0; i < drover_adapter_module_count(adapter); i++) {
        *module = drover_adapter_get_module(adapter, i);
        if (strcmp(module->name, name) == 0)
            return true;
    }
    return false;
}

/* A module that an adapter leaves alone has an update of zero. */
static drover_status compare_module(drover_adapter *const adapters[2], const char *name, buffer *modules,
                                    drover_error *err) {
    drover_adapter_module a, b;
    bool in_a = find_module(adapters[0], name, &a), in_b = find_module(adapters[1], name, &b);
    compared module = {.name = name, .layer_length = layer_length(name)};
    if (in_a && in_b && (a.in != b.in || a.out != b.out))
        return error_input(
            err, "the adapters are for different models: %s is %u x %u in one and %u x %u in the other", name,
            a.out, a.in, b.out, b.in);
    if (in_a)
        TRY(drover_update_dot(&a, &a, &module.sums.aa, err));
    if (in_b)
        TRY(drover_update_dot(&b, &b, &module.sums.bb, err));
    if (in_a && in_b)
        TRY(drover_update_dot(&a, &b, &module.sums.ab, err));
    buffer_append(modules, &module, sizeof module);
    return buffer_status(modules, err);
}

static int by_name(const void *left, const void *right) {
    return strverscmp(((const compared *)left)->name, ((const compared *)right)->name);
}

static drover_status compare_modules(drover_adapter *const adapters[2], buffer *modules, drover_error *err) {
    const char *bases[] = {drover_adapter_base_name(adapters[0]), drover_adapter_base_name(adapters[1])};
    if (base_name_differs(bases[0], bases[1]))
        log_warning("one adapter was made for %s and the other for %s", bases[0], bases[1]);
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; i < drover_adapter_module_count(adapters[side]); i++) {
            drover_adapter_module seen;
            const char *name = drover_adapter_get_module(adapters[side], i).name;
            if (side == 0 || !find_module(adapters[0], name, &seen))
                TRY(compare_module(adapters, name, modules, err));
        }
    }
    if (modules->size > 0)
        qsort(modules->data, BUFFER_COUNT(modules, compared), sizeof(compared), by_name);
    return DROVER_OK;
}

static json_t *row_json(const char *name, size_t length, products sums) {
    double distance = sums.aa + sums.bb - 2 * sums.ab;
    return json_pack("{s:s%, s:o, s:o, s:o, s:o}", "name", name, length, "norm_a",
                     json_from_double(sqrt(fabs(sums.aa))), "norm_b", json_from_double(sqrt(fabs(sums.bb))),
                     "distance", json_from_double(distance < 0 ? 0 : sqrt(distance)), "cosine",
                     json_from_double(sums.ab / sqrt(sums.aa * sums.bb)));
}

static products add(products a, products b) {
    return (products){a.aa + b.aa, a.bb + b.bb, a.ab + b.ab};
}

static json_t *result_json(const compared *modules, size_t count) {
    json_t *layer_rows = json_array(), *module_rows = json_array();
    products total = {0}, layer = {0};
    int failed = 0;
    for (const compared *module = modules; module < modules + count; module++) {
        failed |=
            json_array_append_new(module_rows, row_json(module->name, strlen(module->name), module->sums));
        total = add(total, module->sums);
        layer = add(layer, module->sums);
        const compared *next = module + 1;
        if (next < modules + count && next->layer_length == module->layer_length &&
            strncmp(next->name, module->name, module->layer_length) == 0)
            continue;
        failed |= json_array_append_new(layer_rows, row_json(module->name, module->layer_length, layer));
        layer = (products){0};
    }
    return json_pack("{s:o, s:o, s:o}", "total", failed ? NULL : row_json("total", strlen("total"), total),
                     "layers", layer_rows, "modules", module_rows);
}

static void add_row(output_table *table, const json_t *row) {
    static const char *const figures[] = {"norm_a", "norm_b", "distance", "cosine"};
    output_table_cell(table, "%s", json_get_text(row, "name", ""));
    for (size_t i = 0; i < ARRAY_COUNT(figures); i++)
        output_table_number(table, json_object_get(row, figures[i]), 1, "%.4f");
}

static drover_status print_result(const cli_args *args, json_t *result, drover_error *err) {
    if (!result || args_has(args, "json"))
        return output_json(result, err);
    bool by_module = args_has(args, "modules");
    const json_t *rows = json_object_get(result, by_module ? "modules" : "layers");
    output_table table;
    output_table_begin(&table, by_module ? "module|>norm A|>norm B|>distance|>cosine"
                                         : "layer|>norm A|>norm B|>distance|>cosine");
    for (size_t i = 0; i < json_array_size(rows); i++)
        add_row(&table, json_array_get(rows, i));
    add_row(&table, json_object_get(result, "total"));
    json_decref(result);
    return output_table_end(&table, err);
}

static drover_status run(const cli_args *args, drover_error *err) {
    drover_adapter *adapters[2] = {NULL, NULL};
    buffer modules = {0};
    drover_status status = adapter_input_load(args->operands[0], NULL, &adapters[0], err);
    if (status == DROVER_OK)
        status = adapter_input_load(args->operands[1], NULL, &adapters[1], err);
    if (status == DROVER_OK)
        status = compare_modules(adapters, &modules, err);
    if (status == DROVER_OK)
        status = print_result(
            args, result_json(BUFFER_ITEMS(&modules, compared), BUFFER_COUNT(&modules, compared)), err);
    buffer_free(&modules);
    drover_adapter_free(adapters[0]);
    drover_adapter_free(adapters[1]);
    return status;
}

const cli_command cli_adapter_diff = {
    .name = "adapter diff",
    .operands = "A B",
    .summary = "Compare two adapters' updates, layer by layer",
    .details =
        "Gives each update's Frobenius norm, the distance between them and their cosine. Ranks may differ.",
    .example = "drover adapter diff runs/a/adapters/basic_cot runs/b/adapters/basic_cot",
    .options =
        (const cli_option[]){
            {"modules", NULL, "A row for each module, not each layer"},
            {"json", NULL, "Print both as JSON"},
            {0},
        },
    .run = run,
};
