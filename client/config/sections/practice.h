/* A stage's `sampling`. */
#ifndef DROVER_CLIENT_CONFIG_SECTIONS_PRACTICE_H
#define DROVER_CLIENT_CONFIG_SECTIONS_PRACTICE_H

#include "client/config/types.h"

typedef enum { CONFIG_KEEP_CORRECT, CONFIG_KEEP_ALL } config_keep;

typedef struct {
    const char *where;
    config_model from; /* "previous", or a target; see config_find_stage. */
    drover_precision precision;
    uint32_t replies, max_new_tokens, top_k;
    uint32_t shard_rows; /* 0: by the number of replies. */
    double temperature, top_p;
    config_strings stop;
    const char *answer_pattern;
    bool as_numbers, distinct;
    config_keep keep;
} config_sampling;

/* Whether replies are compared with the rows' own, which the dataset must then have. */
static inline bool config_sampling_judges(const config_sampling *sampling) {
    return sampling->keep == CONFIG_KEEP_CORRECT || sampling->answer_pattern || sampling->as_numbers;
}

#endif
