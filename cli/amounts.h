/* Options that take a size, a time, or what a worker has. An absent one leaves `*value` as it is. */
#ifndef DROVER_CLI_AMOUNTS_H
#define DROVER_CLI_AMOUNTS_H

#include "cli/args.h"
#include "common/arena.h"
#include "proto/schemas/needs.pb-c.h"

/* Bytes, or a number with K, M, G or T. */
drover_status amount_bytes(const cli_args *args, const char *name, uint64_t *value, drover_error *err);
/* Seconds, or a number with s, m, h or d. */
drover_status amount_ms(const cli_args *args, const char *name, uint64_t *value, drover_error *err);

/* --slots: a count, or WORKER_AUTO_SLOTS for "auto". */
drover_status amount_slots(const cli_args *args, uint32_t *value, drover_error *err);

/* Every --label, and the names in --gpus. Absent, they give none. */
drover_status amount_labels(const cli_args *args, arena *memory, Drover__Label ***labels, size_t *count,
                            drover_error *err);
drover_status amount_gpus(const cli_args *args, arena *memory, char ***gpus, size_t *count,
                          drover_error *err);

#endif
