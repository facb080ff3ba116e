/* `precision_sweep.command`. */
#ifndef DROVER_CLIENT_CONFIG_SECTIONS_COMMAND_H
#define DROVER_CLIENT_CONFIG_SECTIONS_COMMAND_H

#include "client/config/sections/needs.h"

typedef struct {
    const char *name;
    config_values values; /* Never empty. */
} config_parameter;
typedef CONFIG_LIST(config_parameter) config_parameters;

typedef struct {
    const char *name, *value;
} config_variable;

typedef struct {
    const char *name;
    enum { CONFIG_BETTER_HIGHER, CONFIG_BETTER_LOWER } better;
} config_command_metric;

typedef struct {
    const char *name; /* A parameter's, and `value` is among its values. */
    config_value value;
} config_baseline;

typedef struct {
    const char *where;
    config_strings argv;
    config_parameters parameters;
    CONFIG_LIST(config_variable) env;
    config_strings files, outputs;
    uint32_t warmup, repeats, retries, timeout_s;
    CONFIG_LIST(config_command_metric) metrics;
    CONFIG_LIST(config_baseline) baseline;
    double threshold; /* In percent. */

    bool exclusive;
    uint32_t threads, gpus;
    const char *memory;
    uint64_t memory_bytes; /* `memory`, or 0. */
    config_worker_labels labels;
} config_command;

/* The index of the baseline's value of this parameter; values.count if the baseline does not name it. */
size_t config_command_baseline(const config_command *command, const config_parameter *parameter);

#endif
