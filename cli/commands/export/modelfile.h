/* Ollama's Modelfile for an exported model. Ollama's templates are Go's, so one is made from what the Jinja
 * template puts round each turn. */
#ifndef DROVER_CLI_COMMANDS_EXPORT_MODELFILE_H
#define DROVER_CLI_COMMANDS_EXPORT_MODELFILE_H

#include "client/prepare/usage.h"

/* Appends the text. `gguf_name` is of the file beside it. Warns of what it has no way to say. */
drover_status modelfile_compose(const model_usage *usage, const char *gguf_name, buffer *out,
                                drover_error *err);

#endif
