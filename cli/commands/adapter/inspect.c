#include "cli/commands/adapter/input.h"
#include "cli/commands/adapter/summary.h"
#include "cli/commands/commands.h"
#include "cli/output/output.h"
#include "client/config/config.h"
#include "client/prepare/base_name.h"
#include "common/file.h"
#include "common/log.h"
#include "common/text.h"

static drover_status describe(const char *model, const char *adapter, drover_model_info **info,
                              drover_error *err) {
    drover_files files = {0};
    drover_status status = adapter_input_base(model, adapter, &files, err);
    if (status == DROVER_OK)
        status = drover_model_describe(&files, info, err);
    drover_files_free(&files);
    return status;
}

static drover_status summarise_saved(const char *name, const char *model, const drover_model_info *base,
                                     json_t *summary, drover_error *err) {
    drover_adapter *adapter;
    TRY(adapter_input_load(name, base, &adapter, err));
    base_name_check(adapter, name, model);
    adapter_subject subject = {adapter, base, true, adapter_summary_head_parameters(adapter)};
    drover_status status = adapter_summary_fill(&subject, summary, err);
    drover_adapter_free(adapter);
    return status;
}

/* ---- One adapter ---- */

/* Only the share of the base needs the base, so unless the user named one, its absence is no error. */
static drover_status inspect_adapter(const cli_args *args, json_t *summary, drover_error *err) {
    const char *name = args->operands[0], *model = args_text(args, "model");
    if (args_has(args, "set") || args_has(args, "preset"))
        return error_input(err, "--set and --preset are for a config, and %s is none", name);
    drover_model_info *base = NULL;
    drover_error base_error;
    bool found = describe(model, name, &base, model ? err : &base_error) == DROVER_OK;
    if (!found && model)
        return error_status(err);
    drover_status status = summarise_saved(name, model, base, summary, err);
    drover_model_info_free(base);
    if (status == DROVER_OK && !found)
        log_warning("the base's size is left out: %s", base_error.message);
    return status;
}

/* ---- A config's stages ---- */

/* A stacked stage's folder holds all the stages so far, and the stage's own part is beside them. */
static drover_status find_saved(const config *variant, const config_stage *stage, char folder[PATH_MAX],
                                bool *found, drover_error *err) {
    static const char *const places[] = {"/own", ""};
    *found = false;
    for (size_t i = 0; !*found && i < ARRAY_COUNT(places); i++) {
        char path[PATH_MAX];
        TRY(path_format(folder, err, "%s%s%s/adapters/%s%s", variant->experiment.output_dir,
                        variant->variant ? "/" : "", variant->variant ? variant->variant : "", stage->name,
                        places[i]));
        TRY(path_join(path, folder, DROVER_ADAPTER_CONFIG_FILE, err));
        *found = file_exists(path);
    }
    return DROVER_OK;
}

static drover_status summarise_planned(const config *variant, size_t index, const drover_model_info *base,
                                       json_t *summary, drover_error *err) {
    const config_stage *stage = &variant->stages.items[index], *origin = stage;
    while (origin->mode == CONFIG_MODE_CONTINUE)
        origin--;
    drover_adapter *adapter;
    if (origin->init_adapter.name) {
        if (adapter_input_load(origin->init_adapter.source, base, &adapter, err) != DROVER_OK)
            return error_wrap(err, "%s", config_where(variant, &origin->init_adapter));
    } else if (drover_adapter_create_json(base, origin->adapter_config.json, 0, 0, &adapter, err) !=
               DROVER_OK) {
        return error_wrap(err, "%s: stage %s", origin->adapter_config.where, origin->name);
    }
    adapter_subject subject = {.adapter = adapter, .base = base};
    if (stage->task == CONFIG_TASK_MNLI) /* a decoder's head is saved too, though it never trains */
        subject.head_parameters = base->kind == DROVER_MODEL_DECODER ? 3 * (uint64_t)base->hidden_size
                                                                     : drover_mnli_head_parameters(base);
    else if (stage->task == CONFIG_TASK_REGRESS)
        subject.head_parameters = drover_head_parameters(base, 1);
    else if (stage->task == CONFIG_TASK_CLASSIFY && stage->dataset && stage->dataset->label_names.count)
        subject.head_parameters = drover_head_parameters(base, stage->dataset->label_names.count);
    else if (stage->task == CONFIG_TASK_CLASSIFY)
        log_warning("stage %s: its head is not counted, as only the data says how many labels it has",
                    stage->name);
    drover_status status = adapter_summary_fill(&subject, summary, err);
    drover_adapter_free(adapter);
    return status;
}

static drover_status inspect_stages(const config *variant, const char *model, const drover_model_info *base,
                                    json_t *stages, drover_error *err) {
    for (size_t i = 0; i < variant->stages.count; i++) {
        const config_stage *stage = &variant->stages.items[i];
        if (stage->finetuning_type == CONFIG_FINETUNING_FULL) {
            log_warning(
                "stage %s tunes the whole model, and has no adapter; drover run --dry-run describes it",
                stage->name);
            continue;
        }
        char folder[PATH_MAX];
        bool saved;
        TRY(find_saved(variant, stage, folder, &saved, err));
        json_t *summary =
            json_pack("{s:s, s:s?, s:o, s:o}", "name", stage->name, "variant", variant->variant, "base_model",
                      json_from_text(model), "adapter", json_from_text(saved ? folder : NULL));
        if (json_array_append_new(stages, summary) != 0)
            return error_memory(err);
        TRY(saved ? summarise_saved(folder, model, base, summary, err)
                  : summarise_planned(variant, i, base, summary, err));
    }
    return DROVER_OK;
}

static drover_status inspect_variant(const config *variant, const char *given_model, json_t *stages,
                                     drover_error *err) {
    const config_model *named = &variant->experiment.base_model;
    if (variant->stages.count == 0)
        return error_input(err, "%s: there are no progressive_stages to inspect", variant->where);
    if (!given_model && !named->name)
        return error_input(err, "%s: experiment.base_model is missing", variant->where);
    drover_model_info *base;
    if (describe(given_model ? given_model : named->source, NULL, &base, err) != DROVER_OK)
        return given_model ? error_status(err) : error_wrap(err, "%s", config_where(variant, named));
    drover_status status =
        inspect_stages(variant, given_model ? given_model : named->name, base, stages, err);
    drover_model_info_free(base);
    return status;
}

static drover_status inspect_config(const cli_args *args, json_t *result, drover_error *err) {
    json_t *stages = json_array();
    if (json_object_set_new(result, "stages", stages) != 0)
        return error_memory(err);
    const char *sets[CLI_MAX_GIVEN];
    config_options options = {.preset = args_text(args, "preset"), .sets = sets, .lenient = true};
    options.set_count = args_all(args, "set", sets);
    config_set set;
    TRY(config_load(args->operands[0], &options, &set, err));
    drover_status status = DROVER_OK;
    for (size_t i = 0; status == DROVER_OK && i < set.count; i++)
        status = inspect_variant(&set.variants[i], args_text(args, "model"), stages, err);
    config_free(&set);
    return status;
}

static drover_status print_stages(const json_t *stages, drover_error *err) {
    for (size_t i = 0; i < json_array_size(stages); i++) {
        const json_t *stage = json_array_get(stages, i);
        const char *variant = json_get_text(stage, "variant", "");
        output_printf("%sStage %s%s%s on %s: %s\n", i ? "\n" : "", json_get_text(stage, "name", ""),
                      *variant ? " of " : "", variant, json_get_text(stage, "base_model", ""),
                      json_get_text(stage, "adapter", "not trained yet"));
        TRY(adapter_summary_print(stage, err));
    }
    return DROVER_OK;
}

/* One of an adapter's own files is no config of ours, and loading it as an adapter says what to name. */
static bool is_config(const char *name) {
    if (text_starts_with(path_name(name), "adapter_model.") ||
        text_ends_with(name, DROVER_ADAPTER_CONFIG_FILE))
        return false;
    if (file_exists(name))
        return !file_is_folder(name);
    return text_ends_with(name, ".yaml") || text_ends_with(name, ".yml");
}

static drover_status run(const cli_args *args, drover_error *err) {
    json_t *result = json_object();
    if (!result)
        return error_memory(err);
    bool of_config = is_config(args->operands[0]);
    drover_status status = of_config ? inspect_config(args, result, err) : inspect_adapter(args, result, err);
    if (status == DROVER_OK && args_has(args, "json"))
        return output_json(result, err);
    if (status == DROVER_OK)
        status = of_config ? print_stages(json_object_get(result, "stages"), err)
                           : adapter_summary_print(result, err);
    json_decref(result);
    return status;
}

const cli_command cli_adapter_inspect = {
    .name = "adapter inspect",
    .operands = "DIR_OR_CONFIG",
    .summary = "Show an adapter's modules, sizes and spectra",
    .details = "Given a config, shows each stage: its saved adapter or, before training, its shapes.",
    .example = "drover adapter inspect runs/reasoning/adapters/basic_cot",
    .options =
        (const cli_option[]){
            {"model", "M", "The base, as a folder or a hub id; default: the one that the input names"},
            {"set", "KEY=VALUE", "Change a value of the config; repeatable"},
            {"preset", "NAME", "Apply one of the config's presets"},
            {"json", NULL, "Print every figure as JSON"},
            {0},
        },
    .run = run,
};
