/* The inside of the report. A part is one folder with a summary: the run's own, or a variant's. */
#ifndef DROVER_CLIENT_REPORT_PART_H
#define DROVER_CLIENT_REPORT_PART_H

#include "client/outputs.h"

typedef struct {
    output_folder *out;  /* Borrowed. */
    const char *variant; /* Borrowed: its subfolder, or "". */
    json_t *summary;
    buffer config;  /* config.resolved.yaml; empty if there is none. */
    json_t *unread; /* Why each file that could not be read was left out. */
} report_part;

/* ---- part.c ---- */

/* On failure there is nothing to close. */
drover_status part_open(report_part *part, output_folder *out, const char *variant, drover_error *err);
void part_close(report_part *part);

/* `name` is relative to the part, and refused unless it stays inside. */
drover_status part_path(const report_part *part, const char *name, char path[PATH_MAX], drover_error *err);
drover_status part_write(const report_part *part, const char *name, const buffer *contents,
                         drover_error *err);

/* Notes that `name` is left out of the page, and why. */
void part_leave_out(const report_part *part, const char *name, const drover_error *cause);

/* NULL if it is absent, or left out. */
json_t *part_read_json(const report_part *part, const char *name);

/* Shows `visit` each object of a JSON Lines file, if there is one, in memory that does not grow with it. */
typedef void part_line_fn(void *user, const json_t *line);
void part_each_line(const report_part *part, const char *name, part_line_fn *visit, void *user);

/* ---- figures.c. Each returns NULL if memory runs out. ---- */

/* By stage, then by metric: a curve. */
json_t *figures_curves(const report_part *part);
/* By stage: the size of the update that the stage made to each module. */
json_t *figures_adapter_norms(const report_part *part);

/* ---- tensorboard.c and card.c ---- */

drover_status tensorboard_write(const report_part *part, double start_unix_s, drover_error *err);
drover_status cards_write(const report_part *part, drover_error *err);

/* The summary for the page. Of a long sweep it has only some rows, the built-in workloads', failures and
 * regressions first, and counts the rest in "rows_left_out". NULL if memory runs out. */
json_t *commands_abridge(json_t *summary);

#endif
