/* What a section of a config asks of workers, as messages. */
#ifndef DROVER_CLIENT_PREPARE_NEEDS_H
#define DROVER_CLIENT_PREPARE_NEEDS_H

#include "client/config/sections/needs.h"
#include "proto/codec.h"
#include "proto/schemas/needs.pb-c.h"

/* Fills a message's `repeated Label` field. The messages point into the config. */
drover_status prepare_worker_labels(arena *memory, const config_worker_labels *labels, Drover__Label ***items,
                                    size_t *count, drover_error *err);

#endif
