/* `generate`'s prompt, in the form that the model was trained on. */
#ifndef DROVER_CLI_COMMANDS_GENERATE_PROMPT_H
#define DROVER_CLI_COMMANDS_GENERATE_PROMPT_H

#include "cli/args.h"
#include "client/prepare/usage.h"

/* From --prompt, --field, --system, --chat and --raw. */
drover_status generate_encode_prompt(const cli_args *args, const model_usage *usage, drover_tokens *out,
                                     drover_error *err);

#endif
