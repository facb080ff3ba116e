#include "client/report/report.h"
#include "cli/commands/commands.h"
#include "cli/output/output.h"

static drover_status run(const cli_args *args, drover_error *err) {
    const char *folder = args->operands[0];
    char path[PATH_MAX];
    TRY(path_join(path, folder, "summary.json", err));
    if (!file_exists(path))
        return error_input(err, "%s is not the output folder of a run: it has no summary.json", folder);
    output_folder out;
    drover_error ignored;
    TRY(outputs_open(&out, folder, err));
    /* Users edit model cards before they publish them, so those are left alone. */
    drover_status status = report_write(&out, false, err);
    drover_status closed = outputs_close(&out, false, status == DROVER_OK ? err : &ignored);
    TRY(status);
    TRY(closed);
    TRY(path_join(path, folder, REPORT_FILE, err));
    if (args_has(args, "json"))
        return output_json(json_pack("{so}", "report", json_from_text(path)), err);
    output_printf("%s\n", path);
    return DROVER_OK;
}

const cli_command cli_report = {
    .name = "report",
    .operands = "DIR",
    .summary = "Rebuild report.html and the TensorBoard events of a finished run",
    .details = "Reads only the output folder, and prints the report's path.",
    .example = "drover report runs/quickstart",
    .options = (const cli_option[]){{"json", NULL, "Print the path as JSON"}, {0}},
    .run = run,
};
