/* `mnli_validation`. */
#ifndef DROVER_CLIENT_CONFIG_SECTIONS_VALIDATION_H
#define DROVER_CLIENT_CONFIG_SECTIONS_VALIDATION_H

#include "client/config/sections/dataset.h"
#include "client/config/sections/needs.h"

typedef enum { CONFIG_SCORING_AUTO, CONFIG_SCORING_HEAD, CONFIG_SCORING_PROMPT } config_scoring;

typedef struct {
    const char *name;
    config_dataset dataset; /* Its limit is already the lower of its own and the validation's. */
} config_split;
typedef CONFIG_LIST(config_split) config_splits;

typedef struct {
    const char *where;
    config_splits splits;
    config_models targets; /* Never empty. For "base" and a stage's name, see config_find_stage. */
    config_scoring scoring;
    config_precisions precisions;
    uint32_t max_length, limit, shard_rows;
    const char *template_text;  /* `template`; NULL if absent. */
    config_strings label_order; /* Empty, or the three labels in lower case, in the order of a head's rows. */
    config_worker_labels labels;
} config_validation;

#endif
