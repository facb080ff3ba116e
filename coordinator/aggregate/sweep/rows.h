/* The rows of a sweep: a setting's speed, memory and quality, each beside that of fp32.
 *
 * Every row has every column, and null in those that do not apply. Results are the caller's, and NULL only
 * when memory ran out. */
#ifndef DROVER_COORDINATOR_AGGREGATE_SWEEP_ROWS_H
#define DROVER_COORDINATOR_AGGREGATE_SWEEP_ROWS_H

#include "common/json.h"
#include "proto/schemas/sweep.pb-c.h"

/* The words of a row's "verdict", on its speed against fp32. */
#define SWEEP_FASTER "faster"
#define SWEEP_SLOWER "slower"
#define SWEEP_NOISE "within noise"

/* Those of its "status". */
#define SWEEP_SUCCEEDED "succeeded"
#define SWEEP_FAILED "failed"
#define SWEEP_ABSENT "absent"

json_t *sweep_rows_blank(void);
/* Copies "worker", "cpu" and "machine" from a worker's record. */
void sweep_rows_set_machine(json_t **row, const json_t *record);
/* What the row measured, wherever it ran: "command size=128". If `canonical`, the order in which the config
 * lists the parameters has no say. */
void sweep_rows_write_name(const json_t *row, bool canonical, buffer *out);

/* Appends a row to `rows` for each of the job's reported settings. `timings` is the job's timings.json. */
drover_status sweep_rows_append(const Drover__SweepJob *job, const Drover__SweepBounds *bounds,
                                const json_t *timings, json_t *rows, drover_error *err);

/* A header and a line a row. Lists and objects are JSON within their cell. */
void sweep_rows_write_csv(const json_t *rows, buffer *out);

#endif
