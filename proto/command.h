/* What the client, the coordinator and the worker share of the messages in command.proto. */
#ifndef DROVER_PROTO_COMMAND_H
#define DROVER_PROTO_COMMAND_H

#include "common/arena.h"
#include "common/json.h"
#include "proto/schemas/command.pb-c.h"

#define COMMAND_MAX_COMBINATIONS 100000
#define COMMAND_MAX_SETTINGS 100 /* that take turns in one job */
#define COMMAND_MAX_NUMBERS 256  /* of one metrics line that get statistics */

/* Counts every combination, and those in one job. Fails on a malformed sweep, and beyond the limits. */
drover_status command_count(const Drover__CommandSweep *sweep, size_t *combinations, size_t *settings,
                            drover_error *err);

/* These two take a sweep that command_count has passed, and return NULL if memory runs out. */
Drover__CommandSetting *command_setting(const Drover__CommandSweep *sweep, size_t combination, arena *memory);
/* The job of this number, from 0 to combinations / settings. It points into the sweep. */
Drover__CommandJob *command_job(const Drover__CommandSweep *sweep, size_t number, arena *memory);

/* `text` with each {parameter} filled in, and {threads} too if that is no parameter and `threads` is not 0.
 * Other braces stay, so that an argument can hold JSON or a program. NULL if memory runs out. */
char *command_fill(const char *text, const Drover__CommandSetting *setting, uint32_t threads, arena *memory);

/* Visits the first COMMAND_MAX_NUMBERS numbers of a metrics line, and returns how many it has. One in an
 * object or a short list is named by its path: "latency.p50", "sizes.0". The visitor returns NULL, or a new
 * value to put in its place. */
typedef json_t *command_number_fn(void *user, const char *name, json_t *number);
size_t command_each_number(json_t *metrics, command_number_fn *visit, void *user);

#endif
