#include "cli/commands/compare/compare.h"

#include <string.h>

#include "cli/commands/commands.h"
#include "cli/output/output.h"
#include "client/outputs.h"
#include "common/log.h"

#define DEFAULT_THRESHOLD_PERCENT 10

static drover_status read_run(compare_run *run, drover_error *err) {
    TRY(outputs_read_summary(run->folder, &run->summary, err));
    const char *state = json_get_text(run->summary, "status", "unknown");
    run->whole = strcmp(state, "succeeded") == 0;
    bool ended = strcmp(state, "failed") == 0 || strcmp(state, "cancelled") == 0;
    if (!run->whole && !(ended && json_array_size(json_object_get(run->summary, "sweep")) > 0)) {
        return error_input(
            err, "%s: only runs that succeeded, and sweeps that ended, can be compared; its status is '%s'",
            run->folder, state);
    }
    if (!run->whole)
        log_warning("the status of %s is '%s', so only the rows of its sweep are compared", run->folder,
                    state);
    if (json_array_size(json_object_get(run->summary, "variants")) > 0)
        return error_input(err, "%s holds a grid; compare the folders of its variants", run->folder);
    return DROVER_OK;
}

/* Among the entries that have the key `needed`, unless that is NULL. */
static size_t count_regressions(const json_t *entries, const char *needed) {
    size_t count = 0, i;
    json_t *entry;
    json_array_foreach(entries, i, entry) {
        count +=
            json_is_true(json_object_get(entry, "regression")) && (!needed || json_object_get(entry, needed));
    }
    return count;
}

static drover_status compare_two(const cli_args *args, const compare_run *a, const compare_run *b,
                                 json_t *result, drover_error *err) {
    double percent = DEFAULT_THRESHOLD_PERCENT;
    TRY(args_double(args, "threshold", 0, 1e6, &percent, err));
    json_t *validation = json_object_get(result, "validation");
    json_t *sweep = json_object_get(result, "sweep");
    json_t *evaluation = json_object_get(result, "evaluation"), *stages = json_object_get(result, "stages");
    json_t *practice = json_object_get(result, "practice");
    if (a->whole && b->whole) {
        TRY(compare_practice(a, b, practice, err));
        TRY(compare_validation(a, b, validation, err));
        TRY(compare_evaluation(a, b, evaluation, err));
        TRY(compare_stages(a, b, stages, err));
    }
    TRY(compare_sweeps(a, b, percent / 100, sweep, err));
    if (json_array_size(validation) + json_array_size(evaluation) + json_array_size(stages) +
            json_array_size(practice) + json_array_size(sweep) ==
        0) {
        return error_input(err,
                           "%s and %s have nothing to compare: they share no task, eval_dataset or "
                           "validation split, and no sweep "
                           "setting on the same input",
                           a->folder, b->folder);
    }
    return DROVER_OK;
}

static drover_status compare_one(const cli_args *args, const compare_run *run, json_t *result,
                                 drover_error *err) {
    if (args_has(args, "fail-on-accuracy"))
        return error_input(err, "--fail-on-accuracy needs two runs; one run's commands have no accuracy");
    double percent = json_get_double(run->summary, "baseline_threshold", DEFAULT_THRESHOLD_PERCENT);
    TRY(args_double(args, "threshold", 0, 1e6, &percent, err));
    json_t *sweep = json_object_get(result, "sweep");
    TRY(compare_baselines(run, percent / 100, sweep, err));
    if (json_array_size(sweep) == 0)
        return error_input(
            err, "%s has no command that was timed beside a baseline; name a second run to compare it with",
            run->folder);
    return DROVER_OK;
}

static drover_status compare_runs(const cli_args *args, const compare_run *a, const compare_run *b,
                                  json_t *result, drover_error *err) {
    TRY(a == b ? compare_one(args, a, result, err) : compare_two(args, a, b, result, err));
    json_t *validation = json_object_get(result, "validation");
    json_t *sweep = json_object_get(result, "sweep");
    json_t *evaluation = json_object_get(result, "evaluation"), *stages = json_object_get(result, "stages");
    size_t regressions = count_regressions(sweep, NULL);
    if (args_has(args,
                 "fail-on-accuracy")) /* Of an eval_dataset's metrics, only accuracies have rows that flip. */
        regressions += count_regressions(validation, NULL) + count_regressions(evaluation, NULL) +
                       count_regressions(stages, "flipped");
    if (json_object_set_new(result, "regressions", json_integer((json_int_t)regressions)) != 0)
        return error_memory(err);
    if (args_has(args, "json")) {
        TRY(output_json(json_incref(result), err));
    } else {
        output_printf("A: %s%s\nB: %s\n", a == b ? "the baseline in " : "", a->folder, b->folder);
        TRY(compare_print_sweeps(sweep, err));
        TRY(compare_print_validation(validation, err));
        TRY(compare_print_practice(json_object_get(result, "practice"), err));
        TRY(compare_print_evaluation(stages, "Each eval_dataset after the last stage", err));
        TRY(compare_print_evaluation(evaluation, "Evaluation", err));
    }
    if (regressions > 0) {
        return error_set(err, DROVER_ERROR_FAILED, "%s has %zu regression%s beyond the noise", b->folder,
                         regressions, regressions == 1 ? "" : "s");
    }
    return DROVER_OK;
}

static drover_status run_compare(const cli_args *args, drover_error *err) {
    compare_run a = {.folder = args->operands[0]};
    bool alone = args->operand_count == 1;
    compare_run b = {.folder = args->operands[alone ? 0 : 1]};
    json_t *result =
        json_pack("{so so s[] s[] s[] s[] s[]}", "a", json_from_text(a.folder), "b", json_from_text(b.folder),
                  "validation", "sweep", "evaluation", "stages", "practice");
    drover_status status = result ? read_run(&a, err) : error_memory(err);
    if (status == DROVER_OK && !alone)
        status = read_run(&b, err);
    if (status == DROVER_OK)
        status = compare_runs(args, &a, alone ? &a : &b, result, err);
    json_decref(result);
    json_decref(a.summary);
    json_decref(b.summary);
    return status;
}

static const cli_option options[] = {
    {"threshold", "PERCENT", "The least change in a sweep that counts (default: 10; for one run, its own)"},
    {"fail-on-accuracy", NULL,
     "Also exit with 1 if an accuracy, or a task's metric, worsened by more than chance"},
    {"json", NULL, "Print JSON, with every row that flipped"},
    {0},
};

const cli_command cli_compare = {
    .name = "compare",
    .operands = "DIR_A [DIR_B]",
    .summary = "Say how one finished run differs from another, and whether by more than chance",
    .details = "Evaluation and validation are compared row by row, and runs on different data are refused.\n"
               "Given one run, it compares the commands of its sweep with their baseline.\n"
               "The exit status is 1 if a setting of B's sweep has regressed beyond the noise.",
    .example = "drover compare runs/before runs/after",
    .options = options,
    .run = run_compare,
};
