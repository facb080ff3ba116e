#include "coordinator/aggregate/history/history.h"

#include <string.h>

#include "cli/commands/commands.h"
#include "cli/commands/history/sources.h"
#include "cli/commands/history/tables.h"
#include "cli/experiment.h"
#include "cli/output/output.h"
#include "common/file.h"
#include "common/log.h"

static drover_status read_options(const cli_args *args, history_options *options, uint32_t *last,
                                  drover_error *err) {
    const char *by = args_text(args, "by");
    *options =
        (history_options){.has_threshold = args_has(args, "threshold"), .filter = args_text(args, "filter")};
    if (by && strcmp(by, "worker") != 0 && strcmp(by, "cpu") != 0)
        return error_input(err, "--by needs worker or cpu, not \"%s\"", by);
    options->by = !by ? HISTORY_BY_EITHER : strcmp(by, "cpu") == 0 ? HISTORY_BY_CPU : HISTORY_BY_WORKER;
    TRY(args_double(args, "threshold", 0, 1e6, &options->threshold, err));
    options->threshold /= 100;
    TRY(args_u32(args, "recent", 1, HISTORY_MAX_RUNS, &options->recent, err));
    *last = HISTORY_MAX_RUNS;
    return args_u32(args, "last", 1, HISTORY_MAX_RUNS, last, err);
}

static drover_status write_file(const char *path, void (*write)(const json_t *, buffer *),
                                const json_t *history, drover_error *err) {
    if (!path)
        return DROVER_OK;
    buffer text = {0};
    write(history, &text);
    char parent[PATH_MAX];
    drover_status status = text.failed ? error_memory(err) : path_parent(parent, path, err);
    if (status == DROVER_OK)
        status = file_make_folders(parent, err);
    if (status == DROVER_OK)
        status = file_write(path, text.data, text.size, 0666, err);
    buffer_free(&text);
    return status;
}

static drover_status show(const cli_args *args, json_t *history, drover_error *err) {
    if (json_array_size(json_object_get(history, "series")) == 0)
        return error_input(err, "these runs have no figures%s",
                           args_has(args, "filter") ? " that match --filter" : "");
    TRY(write_file(args_text(args, "html"), history_write_page, history, err));
    TRY(write_file(args_text(args, "markdown"), history_write_markdown, history, err));
    TRY(args_has(args, "json") ? output_json(json_incref(history), err) : history_print(history, err));
    json_int_t count = json_get_integer(history, "regressions", 0);
    if (count > 0)
        return error_set(err, DROVER_ERROR_FAILED, "the last shift of %lld figure%s is a regression",
                         (long long)count, count == 1 ? "" : "s");
    return DROVER_OK;
}

static void warn_of_runs(Drover__HistoryRun *const *runs, size_t count) {
    const Drover__HistoryRun *latest = runs[count - 1];
    for (size_t i = 0; i < count; i++) {
        if (strcmp(runs[i]->name, latest->name) != 0) {
            log_warning("these runs have several names, such as '%s' and '%s'; --name keeps to one",
                        runs[i]->name, latest->name);
            break;
        }
    }
    if (strcmp(latest->status, "succeeded") != 0)
        log_warning("the status of the latest run is '%s', so it may lack some figures", latest->status);
}

/* `s` is NULL if the runs are in folders. */
static drover_status follow(const cli_args *args, session *s, arena *memory, drover_error *err) {
    history_options options;
    uint32_t last;
    TRY(read_options(args, &options, &last, err));
    const char *name = args_text(args, "name");
    buffer found = {0};
    drover_status status = s ? history_from_coordinator(s, name, last, memory, &found, err)
                             : history_from_folders(args->operands, args->operand_count, name,
                                                    !args_has(args, "keep-order"), last, memory, &found, err);
    Drover__HistoryRun *const *runs = BUFFER_ITEMS(&found, Drover__HistoryRun *);
    size_t count = BUFFER_COUNT(&found, Drover__HistoryRun *);
    json_t *history = NULL;
    if (status == DROVER_OK) {
        warn_of_runs(runs, count);
        status = history_make(runs, count, &options, &history, err);
    }
    if (status == DROVER_OK)
        status = show(args, history, err);
    json_decref(history);
    buffer_free(&found);
    return status;
}

static drover_status run(const cli_args *args, drover_error *err) {
    if (args->operand_count == 0 && !args_has(args, "name"))
        return error_input(err, "history needs output folders, or --name NAME for the runs on a coordinator");
    if (args->operand_count == 0 && args_has(args, "keep-order"))
        return error_input(
            err, "--keep-order is for folders; a coordinator's runs are in the order of submission");
    if (args->operand_count == 0)
        return experiment_with_session(args, follow, err);
    if (args_has(args, "join"))
        return error_input(err, "history reads folders or a coordinator (--join), not both");
    arena memory = {0};
    drover_status status = follow(args, NULL, &memory, err);
    arena_free(&memory);
    return status;
}

const cli_command cli_history = {
    .name = "history",
    .operands = "[DIR...]",
    .summary = "Follow an experiment's figures over its runs, and find where they shifted",
    .details =
        "Each DIR is a run's output folder, or holds some. Without any, it asks a coordinator for --name.\n"
        "The exit status is 1 if the last shift of any figure is a regression.",
    .example = "drover history runs/nightly --html history.html",
    .options =
        (const cli_option[]){
            {"name", "NAME", "The experiment's name"},
            OPTION_JOIN,
            {"last", "N", "Read only the latest N runs (default: 2,000, the most)"},
            {"recent", "N", "Count a regression only if it began within the latest N runs"},
            {"threshold", "PERCENT", "The least shift that counts (default: 2, and 0 for scores)"},
            {"filter", "TEXT", "Follow only figures whose name, subject or machine holds this text"},
            {"by", "worker|cpu", "What a machine is (default: a worker, unless their names keep changing)"},
            {"keep-order", NULL, "Take the folders in the order given, not that of submission"},
            {"html", "FILE", "Write a page of plots"},
            {"markdown", "FILE", "Write a table for a pull request"},
            OPTION_JSON,
            {0},
        },
    .run = run,
};
