/* JSON text to data values. It stands beside Jansson because rows need what that lacks: a value that may be
 * cut off by the end of a piece, Python's NaN, numbers kept as written, and several times the speed.
 */
#ifndef DROVER_CLIENT_DATA_JSON_PARSER_H
#define DROVER_CLIENT_DATA_JSON_PARSER_H

#include "client/data/data.h"

/* Set the first four and leave the rest zero. A NUL follows the text. */
typedef struct {
    arena *memory;
    const char *at, *end;
    uint32_t line;
    size_t values;
    const char *problem; /* After a failure, which is at `at`, unless memory failed. */
} json_parser;

/* Parses one value and stops after it. On failure it returns NULL; near `end`, more text may mend that. */
data_value *json_parser_next(json_parser *p);

#endif
