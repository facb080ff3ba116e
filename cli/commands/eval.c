/* `drover eval` writes the config that its options stand for, and runs it. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "cli/commands/commands.h"
#include "cli/commands/eval_list.h"
#include "cli/local_run.h"
#include "common/file.h"
#include "common/json.h"
#include "common/text.h"

/* What errors would call the config, which has one line and which the user never sees. */
#define CONFIG_NAME "drover eval"

typedef struct {
    const cli_args *args;
    const char *tasks[CLI_MAX_GIVEN];
    size_t task_count;
    buffer text;
    arena memory;
} writer;

static void write_text(writer *w, const char *key, const char *value) {
    if (!value)
        return;
    buffer_printf(&w->text, key ? "%s: " : "%s", key ? key : "");
    json_write_string(&w->text, value, strlen(value));
    buffer_append_text(&w->text, ", ");
}

static void write_option(writer *w, const char *key, const char *option) {
    write_text(w, key, args_text(w->args, option));
}

static drover_status split_tasks(writer *w, drover_error *err) {
    const char *lists[CLI_MAX_GIVEN];
    size_t count = args_all(w->args, "tasks", lists);
    for (size_t i = 0; i < count; i++) {
        for (const char *at = lists[i]; *(at += strspn(at, ", ")); at += strcspn(at, ",")) {
            if (w->task_count == CLI_MAX_GIVEN)
                return error_input(err, "--tasks takes at most %d names; a group or a tag can hold more",
                                   CLI_MAX_GIVEN);
            w->tasks[w->task_count++] = arena_copy(&w->memory, at, strcspn(at, ","));
        }
    }
    if (!w->task_count)
        return error_input(err, "eval needs --tasks, as in: %s (--list shows them)",
                           w->args->command->example);
    return arena_status(&w->memory, err);
}

/* The path of a value of the form [TASK=]PATH, if it is meant for this task. */
static const char *path_for(const writer *w, const char *task, const char *value) {
    size_t length = strlen(task);
    if (strncmp(value, task, length) == 0 && value[length] == '=')
        return value + length + 1;
    bool for_all = w->task_count == 1 || strstr(value, "{name}");
    return for_all && (!strchr(value, '=') || file_exists(value)) ? value : NULL;
}

static drover_status check_paths(const writer *w, const char *option, drover_error *err) {
    const char *values[CLI_MAX_GIVEN];
    for (size_t i = args_all(w->args, option, values); i--;) {
        bool used = false;
        for (size_t j = 0; j < w->task_count; j++)
            used |= path_for(w, w->tasks[j], values[i]) != NULL;
        if (!used)
            return error_input(err, "--%s %s must start with one of --tasks, as in %s=FILE", option,
                               values[i], w->tasks[0]);
    }
    return DROVER_OK;
}

static void write_dataset(writer *w, const char *key, const char *option, const char *task, bool labelled) {
    const char *values[CLI_MAX_GIVEN];
    size_t count = args_all(w->args, option, values), before = w->text.size;
    buffer_printf(&w->text, "%s: {path: [", key);
    size_t empty = w->text.size;
    for (size_t i = 0; i < count; i++)
        write_text(w, NULL, path_for(w, task, values[i]));
    if (w->text.size == empty) {
        buffer_resize(&w->text, before);
        return;
    }
    buffer_append_text(&w->text, "], ");
    if (labelled) {
        write_option(w, "text", "text");
        write_option(w, "text_pair", "text-pair");
        write_option(w, "label", "label-column");
    }
    buffer_append_text(&w->text, "}, ");
}

static bool is_task_file(const char *task) {
    const char *ending = strrchr(task, '.');
    return ending && (strcasecmp(ending, ".yaml") == 0 || strcasecmp(ending, ".yml") == 0);
}

static drover_status write_tasks(writer *w, drover_error *err) {
    bool any_labelled = false;
    buffer_append_text(&w->text, "tasks: [");
    for (size_t i = 0; i < w->task_count; i++) {
        const char *task = w->tasks[i];
        bool labelled = !strcmp(task, "classify") || !strcmp(task, "regress");
        any_labelled |= labelled;
        buffer_append_text(&w->text, "{");
        write_text(w, is_task_file(task) ? "include" : "task", task);
        write_text(w, "output_type", labelled ? task : NULL);
        write_dataset(w, "dataset", "dataset", task, labelled);
        write_dataset(w, "fewshot_dataset", "fewshot-dataset", task, false);
        buffer_append_text(&w->text, "}, ");
    }
    buffer_append_text(&w->text, "], ");
    if (!any_labelled &&
        (args_has(w->args, "text") || args_has(w->args, "text-pair") || args_has(w->args, "label-column")))
        return error_input(err, "--text, --text-pair and --label-column are for --tasks classify or regress");
    return DROVER_OK;
}

/* So that the results of different models lie side by side, ready for `drover compare`. */
static const char *run_name(arena *memory, const char *target) {
    char *path = arena_strdup(memory, target);
    for (size_t length = strlen(target); path && length && path[length - 1] == '/';)
        path[--length] = '\0';
    char *name = path ? arena_printf(memory, "eval-%.80s", path_name(path)) : NULL;
    for (char *c = name; c && *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("_-.", *c))
            *c = '_';
    return name;
}

static drover_status write_config(writer *w, drover_error *err) {
    const char *target = args_text(w->args, "adapter"), *folders[CLI_MAX_GIVEN];
    if (!target)
        TRY(args_require(w->args, "model", &target, err));
    TRY(split_tasks(w, err));
    TRY(check_paths(w, "dataset", err));
    TRY(check_paths(w, "fewshot-dataset", err));

    buffer_append_text(&w->text, "{experiment: {");
    write_text(w, "name", run_name(&w->memory, target));
    write_option(w, "base_model", "model");
    write_option(w, "output_dir", "output");
    buffer_append_text(&w->text, "}, evaluation: {");
    write_text(w, "targets", target);
    write_option(w, "precisions", "precision");
    write_option(w, "limit", "limit");
    write_option(w, "max_length", "max-length");
    write_option(w, "num_fewshot", "num-fewshot");
    write_text(w, "apply_chat_template", args_has(w->args, "apply-chat-template") ? "true" : NULL);
    TRY(write_tasks(w, err));
    buffer_append_text(&w->text, "include_path: [");
    for (size_t i = 0, count = args_all(w->args, "include-path", folders); i < count; i++)
        write_text(w, NULL, folders[i]);
    buffer_append_text(&w->text, "]}}");
    TRY(arena_status(&w->memory, err));
    return buffer_status(&w->text, err);
}

static void drop_config_places(drover_error *err) {
    static const char place[] = CONFIG_NAME ":1: ";
    for (char *at; (at = strstr(err->message, place));)
        memmove(at, at + strlen(place), strlen(at + strlen(place)) + 1);
}

static drover_status run(const cli_args *args, drover_error *err) {
    if (args_has(args, "list"))
        return eval_list(args, err);
    TRY(local_check_options(args, err));
    writer w = {.args = args};
    experiment e;
    drover_status status = write_config(&w, err);
    if (status == DROVER_OK)
        status = experiment_load_text(args, CONFIG_NAME, buffer_text(&w.text), &e, err);
    buffer_free(&w.text);
    arena_free(&w.memory);
    if (status != DROVER_OK) {
        drop_config_places(err);
        return status;
    }
    status = local_run(args, &e, err);
    experiment_free(&e);
    return status;
}

const cli_command cli_eval = {
    .name = "eval",
    .operands = "",
    .summary = "Score a model on benchmarks, without a config",
    .details =
        "A task is a shipped one, a task file of lm-evaluation-harness, or `classify` or `regress` for a\n"
        "classifier on --dataset. Run again, it resumes. The output folder's resolved config does the\n"
        "same on a cluster, through `drover submit`.",
    .example = "drover eval --model openai-community/gpt2 --tasks arc_easy,piqa --limit 200",
    .options =
        (const cli_option[]){
            {"model", "MODEL", "A folder or a hub id"},
            {"adapter", "DIR", "Score this adapter, on --model or else on the base that it names"},
            {"tasks", "A,B", "Tasks, groups, tags and .yaml files"},
            {"limit", "N", "Score only the first rows of each task"},
            {"dataset", "[TASK=]PATH",
             "Local rows in place of a task's own; {name} is its subset; repeatable"},
            {"fewshot-dataset", "[TASK=]PATH", "Local rows to draw solved ones from; repeatable"},
            {"num-fewshot", "N", "Solved rows before each question (default: the task's)"},
            {"apply-chat-template", NULL, "Put each prompt through the model's chat template"},
            {"precision", "A,B", "Precisions to score in (default: fp32)"},
            {"max-length", "N", "The most tokens that the model reads at once (default: its positions)"},
            {"text", "TEMPLATE", "For classify and regress: a row's text, as in '{title}: {body}'"},
            {"text-pair", "TEMPLATE", "For classify and regress: its second text"},
            {"label-column", "COLUMN", "For classify and regress: its label or score"},
            {"include-path", "DIR", "A folder of task files, whose names --tasks may use; repeatable"},
            {"list", NULL, "List the shipped tasks, or those of --include-path with any reason for refusal"},
            {"output", "DIR", "Where results go (default: runs/eval-MODEL)"},
            OPTION_WORKERS,
            OPTION_THREADS,
            {"state", "DIR", "Where to keep state and the cache of jobs (default: OUTPUT_DIR/.drover)"},
            OPTION_SET,
            OPTION_DRY_RUN,
            OPTION_JSON,
            {0},
        },
    .run = run,
};
