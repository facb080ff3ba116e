/* The `labels` key, which several sections have. */
#ifndef DROVER_CLIENT_CONFIG_SECTIONS_NEEDS_H
#define DROVER_CLIENT_CONFIG_SECTIONS_NEEDS_H

#include "client/config/types.h"

typedef struct {
    const char *name, *value;
} config_worker_label;
typedef CONFIG_LIST(config_worker_label) config_worker_labels;

/* The line of a section's table for its field `config_worker_labels labels`. */
/* clang-format off */
#define WORKER_LABELS_KEY \
    {FIELD(labels, KEY_MAP, "Only workers with each of these `--label`s take its jobs."), OF(KEY_TEXT, .flags = KEY_NOT_EMPTY), .flags = KEY_NAMED}
/* clang-format on */

#endif
