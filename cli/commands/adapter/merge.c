#include "cli/commands/adapter/merge.h"

#include "cli/commands/commands.h"
#include "cli/output/output.h"
#include "client/prepare/usage.h"
#include "common/file.h"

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

drover_status adapter_merge_into(const adapter_input *input, drover_dtype dtype, const char *folder,
                                 drover_merge_report *report, drover_error *err) {
    TRY(file_make_folders(folder, err));
    TRY(drover_adapter_merge(&input->base, input->adapter, dtype, folder, report, err));
    for (size_t i = 0; i < input->side_files.count; i++) {
        const drover_file *file = &input->side_files.items[i];
        char path[PATH_MAX];
        TRY(path_join(path, folder, file->name, err));
        if (usage_is_side_file(file->name))
            TRY(file_copy(file->path, path, 0666, err));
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

static drover_status run(const cli_args *args, drover_error *err) {
    const char *folder;
    drover_dtype dtype;
    TRY(args_require(args, "output", &folder, err));
    TRY(parse_dtype(args_text(args, "dtype"), &dtype, err));
    TRY(check_unused(folder, err));

    adapter_input input;
    drover_merge_report report;
    drover_status status = adapter_input_open(args_text(args, "model"), args->operands[0], &input, err);
    if (status == DROVER_OK)
        status = adapter_merge_into(&input, dtype, folder, &report, err);
    if (status == DROVER_OK)
        status = print_report(args, drover_adapter_module_count(input.adapter), dtype, &report, err);
    adapter_input_free(&input);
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
