#include "client/config/schema.h"
#include "cli/commands/commands.h"
#include "cli/output/output.h"

static drover_status run(const cli_args *args, drover_error *err) {
    (void)args;
    return output_json(config_schema(), err);
}

const cli_command cli_schema = {
    .name = "schema",
    .operands = "",
    .summary = "Print the JSON Schema of a config, so that an editor can complete keys",
    .details = "Editors that use yaml-language-server take it from this first line in a config:\n"
               "  # yaml-language-server: $schema=drover.schema.json",
    .example = "drover schema > drover.schema.json",
    .options = (const cli_option[]){{"json", NULL, "The schema is JSON either way"}, {0}},
    .run = run,
};
