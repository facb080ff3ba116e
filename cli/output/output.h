/* Results on standard output. Users' text is escaped here, so callers pass it as it is. */
#ifndef DROVER_CLI_OUTPUT_OUTPUT_H
#define DROVER_CLI_OUTPUT_OUTPUT_H

#include <stdint.h>

#include "common/arena.h"
#include "common/json.h"

void output_printf(const char *format, ...) PRINTF_LIKE(1, 2);
/* One line, which it ends. A line feed in a name is spelt out, so that it cannot pass for a line of ours. */
void output_line(const char *format, ...) PRINTF_LIKE(1, 2);

/* Prints the value and releases it. NULL means that memory ran out. */
drover_status output_json(json_t *value, drover_error *err);

/* Columns as wide as their cells. Add a cell for every column of every row. */
typedef struct {
    size_t columns;
    uint64_t right_aligned; /* A bit a column. */
    buffer cells;           /* char * */
    arena memory;
} output_table;

/* Headings are separated by '|', and one that starts with '>' is aligned right: "stage|>steps|>loss". */
void output_table_begin(output_table *table, const char *headings);
void output_table_cell(output_table *table, const char *format, ...) PRINTF_LIKE(2, 3);
/* A JSON number in a format such as "%.4f", after multiplying by `scale`; "-" for anything else. */
void output_table_number(output_table *table, const json_t *value, double scale, const char *format);
/* Prints the table, leaving out any column that has only "-", and frees it. */
drover_status output_table_end(output_table *table, drover_error *err);

#endif
