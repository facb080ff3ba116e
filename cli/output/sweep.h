/* A sweep's rows, for the terminal. */
#ifndef DROVER_CLI_OUTPUT_SWEEP_H
#define DROVER_CLI_OUTPUT_SWEEP_H

#include "cli/output/output.h"

/* One table for the built-in workloads, and one for commands. */
drover_status results_print_sweep(const json_t *summary, drover_error *err);

/* Each is "-" for a value of another type. Text, and the JSON of an object, are cut to a width that can be
 * read. */
void sweep_cell_text(output_table *table, const char *text);
void sweep_cell_json(output_table *table, const json_t *object);
void sweep_cell_duration(output_table *table, const json_t *seconds);
void sweep_cell_interval(output_table *table, const json_t *ratios);

#endif
