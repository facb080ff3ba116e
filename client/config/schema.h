/* The table of keys as a JSON Schema (draft 7), for editors. It checks each key alone; the rules between keys
 * are the parser's. */
#ifndef DROVER_CLIENT_CONFIG_SCHEMA_H
#define DROVER_CLIENT_CONFIG_SCHEMA_H

#include <jansson.h>

/* The caller's to release; NULL if memory fails. */
json_t *config_schema(void);

#endif
