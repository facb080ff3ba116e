#include <stdio.h>
#include <string.h>

#include "assets/starter_command.yaml.h"
#include "assets/starter_evaluation.yaml.h"
#include "assets/starter_stages.yaml.h"
#include "assets/starter_sweep.yaml.h"
#include "assets/starter_validation.yaml.h"
#include "cli/commands/commands.h"
#include "common/file.h"
#include "common/log.h"

static const struct {
    const char *kind, *section, *file, *text;
} starters[] = {
    {"stages", "progressive_stages", "stages.yaml", asset_starter_stages_yaml},
    {"evaluation", "evaluation", "evaluation.yaml", asset_starter_evaluation_yaml},
    {"validation", "mnli_validation", "validation.yaml", asset_starter_validation_yaml},
    {"sweep", "precision_sweep", "sweep.yaml", asset_starter_sweep_yaml},
    {"command", "command", "command.yaml", asset_starter_command_yaml},
};

static drover_status write_starter(const cli_args *args, const char *path, const char *text,
                                   drover_error *err) {
    if (strcmp(path, "-") == 0)
        return fputs(text, stdout) < 0 ? error_errno(err, "cannot write to standard output") : DROVER_OK;
    if (file_is_folder(path))
        return error_input(err, "%s is a folder; --output names a file", path);
    if (file_exists(path) && !args_has(args, "force"))
        return error_input(err, "%s exists; replace it with --force, or name another file with --output",
                           path);
    TRY(file_write(path, text, strlen(text), 0666, err));
    log_info("Wrote %s. Edit it, then check it with: drover run %s --dry-run", path, path);
    return DROVER_OK;
}

static drover_status run(const cli_args *args, drover_error *err) {
    const char *kind = args->operands[0], *output = args_text(args, "output");
    for (size_t i = 0; i < ARRAY_COUNT(starters); i++)
        if (strcmp(kind, starters[i].kind) == 0 || strcmp(kind, starters[i].section) == 0)
            return write_starter(args, output ? output : starters[i].file, starters[i].text, err);
    return error_input(err, "KIND must be stages, validation, evaluation, sweep or command, not '%s'", kind);
}

const cli_command cli_init = {
    .name = "init",
    .operands = "KIND",
    .summary = "Write a commented starter config",
    .details = "KIND is one of:\n"
               "  stages      fine-tune with LoRA, in one stage or several\n"
               "  evaluation  score models on benchmarks and on your own tasks\n"
               "  validation  score models on MNLI\n"
               "  sweep       compare the speed and quality of precisions\n"
               "  command     run a program of your own over a grid of parameters",
    .example = "drover init stages --output tune.yaml",
    .options = (const cli_option[]){{"output", "FILE",
                                     "Where to write it; - is standard output (default: KIND.yaml)"},
                                    {"force", NULL, "Replace the file if it exists"},
                                    {0}},
    .run = run,
};
