/* What a section of a config asks of workers, as messages. */
#ifndef DROVER_CLIENT_PREPARE_NEEDS_H
#define DROVER_CLIENT_PREPARE_NEEDS_H

#include <drover/team.h>

#include "client/config/sections/needs.h"
#include "proto/codec.h"
#include "proto/schemas/needs.pb-c.h"

/* Fills a message's `repeated Label` field. The messages point into the config. */
drover_status prepare_worker_labels(arena *memory, const config_worker_labels *labels, Drover__Label ***items,
                                    size_t *count, drover_error *err);

/* The memory that a job needs of each worker: `alone`, or its part in a team of `team_size`. `*message` is
 * NULL if memory runs out. */
uint64_t prepare_memory_bytes(arena *memory, uint32_t team_size, uint64_t alone, drover_team_bytes in_team,
                              Drover__TeamBytes **message);
/* The same for scoring or generating, with `tokens` in flight. */
uint64_t prepare_inference_bytes(arena *memory, uint32_t team_size, const drover_model_info *model,
                                 drover_precision precision, uint64_t tokens, Drover__TeamBytes **message);

#endif
