/* The lists and names that the sections of a config are made of. */
#ifndef DROVER_CLIENT_CONFIG_TYPES_H
#define DROVER_CLIENT_CONFIG_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <drover/context.h>
#include <drover/error.h>

#define CONFIG_LIST(type)                                                                                    \
    struct {                                                                                                 \
        type *items;                                                                                         \
        size_t count;                                                                                        \
    }

typedef CONFIG_LIST(const char *) config_strings;
typedef CONFIG_LIST(uint32_t) config_counts;
typedef CONFIG_LIST(drover_precision) config_precisions;
typedef CONFIG_LIST(drover_backend) config_backends;

/* A model or an adapter. */
typedef struct {
    const char *name;   /* As written, for people. NULL if the key is absent. */
    const char *source; /* The absolute path if `name` is a folder; otherwise `name`, a hub id. */
} config_model;
typedef CONFIG_LIST(config_model) config_models;

/* A value as it was written, and as JSON: "128" and 128, "a b" and "a b" in quotes. */
typedef struct {
    const char *text, *json;
} config_value;
typedef CONFIG_LIST(config_value) config_values;

#endif
