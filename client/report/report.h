/* What an output folder gets for people and their tools, made from its other files alone.
 *
 * Only summary.json is required: a part whose files are missing or damaged is left out, and the page says so.
 * The same files give the same bytes. A grid's variants get theirs too, each in its own folder. */
#ifndef DROVER_CLIENT_REPORT_REPORT_H
#define DROVER_CLIENT_REPORT_REPORT_H

#include "client/outputs.h"

#define REPORT_FILE "report.html"

/* Writes report.html and tensorboard/; `with_cards`, also the README.md of each adapter. */
drover_status report_write(output_folder *out, bool with_cards, drover_error *err);

#endif
