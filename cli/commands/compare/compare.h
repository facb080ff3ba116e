/* The parts of `drover compare`. Each appends an entry to `out` for every pair that it can compare. */
#ifndef DROVER_CLI_COMMANDS_COMPARE_COMPARE_H
#define DROVER_CLI_COMMANDS_COMPARE_COMPARE_H

#include "common/json.h"

typedef struct {
    const char *folder;
    json_t *summary;
    bool whole; /* It succeeded. */
} compare_run;

/* Shows `take` each line of the file that an entry of the summary names under `key`. It returns false for a
 * line that is malformed. */
typedef bool compare_row_fn(void *user, const json_t *line, size_t index);
drover_status compare_read_rows(const compare_run *run, const json_t *entry, const char *key,
                                compare_row_fn *take, void *user, drover_error *err);
void compare_print_flipped(const json_t *entry);

/* An entry a metric. A task that has one name and different rows in the two runs is an input error; such an
 * eval_dataset is left out, with a warning. */
drover_status compare_evaluation(const compare_run *a, const compare_run *b, json_t *out, drover_error *err);
drover_status compare_stages(const compare_run *a, const compare_run *b, json_t *out, drover_error *err);
drover_status compare_print_evaluation(const json_t *entries, const char *heading, drover_error *err);

/* The stages with `sampling` that have one name in the two runs. */
drover_status compare_practice(const compare_run *a, const compare_run *b, json_t *out, drover_error *err);
drover_status compare_print_practice(const json_t *entries, drover_error *err);

/* A split that has one name and different rows in the two runs is an input error. */
drover_status compare_validation(const compare_run *a, const compare_run *b, json_t *out, drover_error *err);
drover_status compare_print_validation(const json_t *entries, drover_error *err);

/* A change of time or memory counts only beyond `threshold`, which is a share. */
drover_status compare_sweeps(const compare_run *a, const compare_run *b, double threshold, json_t *out,
                             drover_error *err);
/* The same entries for one run: A is a command's baseline, and B what took turns with it. */
drover_status compare_baselines(const compare_run *run, double threshold, json_t *out, drover_error *err);
drover_status compare_print_sweeps(const json_t *entries, drover_error *err);

#endif
