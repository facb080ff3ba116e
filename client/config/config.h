/* A YAML config as checked C structs, with defaults filled in and paths resolved.
 *
 * A config_set owns all its variants and everything that they point to; nothing in them changes after
 * config_load. Loading reads no model or data and does not ask whether they exist. Local paths are absolute.
 * A string that is absent is NULL. Each struct opens with `where`, its place ("run.yaml:12"), for errors
 * that are found later; config_where gives the place of a single value. docs/config.md describes each key.
 */
#ifndef DROVER_CLIENT_CONFIG_CONFIG_H
#define DROVER_CLIENT_CONFIG_CONFIG_H

#include "client/config/sections/evaluation.h"
#include "client/config/sections/search.h"
#include "client/config/sections/stage.h"
#include "client/config/sections/sweep.h"
#include "client/config/sections/validation.h"

typedef struct {
    const char *where;
    const char *name;
    config_model base_model;
    const char *output_dir; /* As written, so relative to the current folder. The same in every variant. */
    uint64_t seed;
    drover_precision precision;
    drover_backend backend;
    uint32_t tensor_parallel;
    const char *chat_template, *chat_date;          /* Copied to each dataset. */
    const struct config_node *chat_template_kwargs; /* A map, as written. */
    const char *chat_variables;                     /* That map as a JSON object; or NULL. */
} config_experiment;

typedef struct {
    const char *key; /* "progressive_stages.0.adapter_config.r" */
    config_value value;
} config_grid_value;
typedef CONFIG_LIST(config_grid_value) config_grid_values;

typedef struct config_places config_places;

/* One variant. */
typedef struct {
    const char *where;
    config_experiment experiment;
    const config_sweep *sweep; /* Or NULL. */
    config_stages stages;
    const config_validation *validation; /* Or NULL. */
    const config_evaluation *evaluation; /* Or NULL. */
    const config_search *search;         /* Or NULL. The same in every variant. */

    const char *variant;     /* Distinct and safe as a folder's name, as "r-4_seed-1"; NULL if it is alone. */
    config_grid_values grid; /* This variant's values. */
    const char *dir;         /* The config file's folder, absolute. */
    const char *resolved_yaml; /* This variant alone, with every default: a config that gives the same run. */
    const config_places *places;
} config;

typedef struct {
    const config *variants;
    size_t count;              /* 1 without a grid or trials. */
    const char *resolved_yaml; /* For the top of output_dir: all variants, by way of `grid` or `search`. */
    struct config_memory *memory;
} config_set;

/* NULL stands for {0}. The preset applies first, then each --set in order, then the grid. */
typedef struct {
    const char *preset;
    const char *const *sets; /* "key.path=value" */
    size_t set_count;
    bool lenient; /* Stages need no dataset: enough for `adapter inspect`. */
} config_options;

/* On failure `*out` is {0}, and the error names the file, the line and the cause. */
drover_status config_load(const char *path, const config_options *options, config_set *out,
                          drover_error *err);
/* The same for text that stands in for the contents of `path`. */
drover_status config_parse(const char *path, const char *text, size_t length, const config_options *options,
                           config_set *out, drover_error *err);
void config_free(config_set *set);

/* The place of a value, given the address of its field or list item within `variant`: "run.yaml:12", or
 * "--set KEY". A default has the place of the section around it. Never NULL. */
const char *config_where(const config *variant, const void *field);
/* Whether the value at `field` was written, rather than left to its default. */
bool config_given(const config *variant, const void *field);

/* The index of the stage called `name`, or -1. No stage is called "base". */
int config_find_stage(const config *variant, const char *name);

#endif
