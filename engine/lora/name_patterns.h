/* A list of Python regexes, each matched from the start of a module's name. Start from {0}. */
#ifndef DROVER_ENGINE_LORA_NAME_PATTERNS_H
#define DROVER_ENGINE_LORA_NAME_PATTERNS_H

#include "common/buffer.h"

typedef struct {
    buffer items;
} name_patterns;

/* Adds the regex BEFORE(?:SOURCE)AFTER, which stands for `value`. */
drover_status name_patterns_add(name_patterns *patterns, const char *before, const char *source,
                                const char *after, double value, drover_error *err);

/* `*value` points to that of the first that matches, or is NULL. A regex that takes too long is an error. */
drover_status name_patterns_find(const name_patterns *patterns, const char *name, const double **value,
                                 drover_error *err);

void name_patterns_free(name_patterns *patterns);

#endif
