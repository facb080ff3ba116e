#include <drover/analysis.h>

#include "cli/commands/adapter/input.h"
#include "cli/commands/commands.h"
#include "cli/output/output.h"
#include "client/prepare/base_name.h"
#include "common/file.h"
#include "common/text.h"

#include <dirent.h>
#include <string.h>

static drover_status parse_dtype(const char *name, drover_dtype *dtype, drover_error *err) {
    static const drover_dtype choices[] = {DROVER_DTYPE_FP32, DROVER_DTYPE_BF16, DROVER_DTYPE_FP16};
    for (size_t i = 0; i < ARRAY_COUNT(choices); i++) {
        *dtype = choices[i];
        if (!name || strcmp(name, drover_dtype_name(*dtype)) == 0)
            return DROVER_OK;
    }
    return error_input(err, "--dtype must be fp32, bf16 or fp16, not \"%s\"", name);
}

/* Another model's files would be overwritten, or worse, mixed with this one's. */
static drover_status check_unused(const char *folder, drover_error *err) {
    if (!file_exists(folder))
        return DROVER_OK;
    DIR *listing = opendir(folder);
    bool empty = listing != NULL;
    for (const struct dirent *entry; empty && (entry = readdir(listing));)
        empty = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
    if (listing)
        closedir(listing);
    return empty ? DROVER_OK : error_input(err, "%s exists and is not an empty folder", folder);
}

/* The tokenizer and the generation settings: all that Drover reads of a model but its config and weights. */
static drover_status copy_side_files(const drover_files *base, const char *folder, drover_error *err) {
    for (size_t i = 0; i < base->count; i++) {
        const char *name = base->items[i].name;
        if (strcmp(name, "config.json") == 0 || text_ends_with(name, ".safetensors") ||
            text_ends_with(name, ".bin") || text_ends_with(name, ".index.json") || strchr(name, '/'))
            continue;
        char path[PATH_MAX];
        TRY(path_join(path, folder, name, err));
        TRY(file_copy(base->items[i].path, path, 0666, err));
    }
    return DROVER_OK;
}

static json_t *loss_json(const drover_rounding_loss *loss) {
    return json_pack("{s:o, s:o}", "relative_error", json_from_double(loss->relative_error), "vanished_share",
                     json_from_double(loss->vanished_share));
}

static void print_loss(drover_dtype dtype, drover_dtype written, const drover_rounding_loss *loss) {
    output_printf("Rounding to %s %s the update by %.2f%% of its norm, and %s it in %.2f%% of the weights.\n",
                  drover_dtype_name(dtype), dtype == written ? "changed" : "would change",
                  100 * loss->relative_error, dtype == written ? "removed" : "remove",
                  100 * loss->vanished_share);
}

static drover_status print_report(const cli_args *args, size_t modules, drover_dtype dtype,
                                  const drover_merge_report *report, drover_error *err) {
    const char *folder = args_text(args, "output");
    if (args_has(args, "json"))
        return output_json(
            json_pack("{s:o, s:s, s:I, s:o, s:b, s:{s:o, s:o}}", "output", json_from_text(folder), "dtype",
                      drover_dtype_name(dtype), "modules", (json_int_t)modules, "update_norm",
                      json_from_double(report->update_norm), "untied", report->untied, "rounding", "bf16",
                      loss_json(&report->bf16), "fp16", loss_json(&report->fp16)),
            err);
    output_printf("Merged %zu module%s into %s, in %s.\n", modules, modules == 1 ? "" : "s", folder,
                  drover_dtype_name(dtype));
    if (report->untied)
        output_printf("The adapter changes lm_head, so that is no longer tied to the embeddings.\n");
    print_loss(DROVER_DTYPE_BF16, dtype, &report->bf16);
    print_loss(DROVER_DTYPE_FP16, dtype, &report->fp16);
    return DROVER_OK;
}

static drover_status merge(const cli_args *args, const drover_files *base, const drover_adapter *adapter,
                           drover_dtype dtype, drover_error *err) {
    const char *folder = args_text(args, "output");
    drover_merge_report report;
    base_name_check(adapter, args->operands[0], args_text(args, "model"));
    TRY(file_make_folders(folder, err));
    TRY(drover_adapter_merge(base, adapter, dtype, folder, &report, err));
    TRY(copy_side_files(base, folder, err));
    return print_report(args, drover_adapter_module_count(adapter), dtype, &report, err);
}

static drover_status run(const cli_args *args, drover_error *err) {
    const char *folder;
    drover_dtype dtype;
    TRY(args_require(args, "output", &folder, err));
    TRY(parse_dtype(args_text(args, "dtype"), &dtype, err));
    TRY(check_unused(folder, err));

    drover_files base = {0};
    drover_model_info *info = NULL;
    drover_adapter *adapter = NULL;
    drover_status status = adapter_input_base(args_text(args, "model"), args->operands[0], &base, err);
    if (status == DROVER_OK)
        status = drover_model_describe(&base, &info, err);
    if (status == DROVER_OK)
        status = adapter_input_load(args->operands[0], info, &adapter, err);
    if (status == DROVER_OK)
        status = merge(args, &base, adapter, dtype, err);
    drover_adapter_free(adapter);
    drover_model_info_free(info);
    drover_files_free(&base);
    return status;
}

const cli_command cli_adapter_merge = {
    .name = "adapter merge",
    .operands = "DIR",
    .summary = "Fold an adapter into its base, as a transformers folder",
    .details = "Adds in fp32, and reports what rounding the result to 16 bits loses.",
    .example = "drover adapter merge runs/reasoning/adapters/basic_cot --output merged",
    .options =
        (const cli_option[]){
            {"output", "DIR", "A new or empty folder"},
            {"model", "M", "The base, as a folder or a hub id; default: the one that the adapter names"},
            {"dtype", "T", "fp32 (default), bf16 or fp16"},
            {"json", NULL, "Print the report as JSON"},
            {0},
        },
    .run = run,
};
