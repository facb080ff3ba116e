/* JSON text to data values, as leniently as rows are written. */
#ifndef DROVER_CLIENT_DATA_JSON_PARSER_H
#define DROVER_CLIENT_DATA_JSON_PARSER_H

#include "client/data/data.h"

/* Set the first four and leave the rest zero. */
typedef struct {
    arena *memory;
    const char *at, *end;
    uint32_t line;
    const char *problem; /* After a failure, which is at `at`, unless memory failed. */
} json_parser;

/* Parses one value and stops after it. On failure it returns NULL; near `end`, more text may mend that. */
data_value *json_parser_next(json_parser *p);

#endif
