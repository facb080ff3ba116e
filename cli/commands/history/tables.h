/* The JSON of a history, as tables for people. */
#ifndef DROVER_CLI_COMMANDS_HISTORY_TABLES_H
#define DROVER_CLI_COMMANDS_HISTORY_TABLES_H

#include "common/json.h"

drover_status history_print(const json_t *history, drover_error *err);
/* Short enough for a comment on a pull request. */
void history_write_markdown(const json_t *history, buffer *out);

#endif
