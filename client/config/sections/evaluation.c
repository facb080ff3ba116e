#include <string.h>

#include "client/config/sections/dataset_rules.h"
#include "client/config/sections/section.h"

/* clang-format off */
#define OWNER config_eval_settings
static const config_section settings_section = SECTION(
    {FIELD(targets, KEY_LIST, "base, stages, adapter folders, model folders and hub ids; by default the last stage, or base."), OF(KEY_MODEL), .flags = SET},
    {FIELD(precisions, KEY_LIST, "Precisions to score in; by default the experiment's."), OF(KEY_WORD, WORDS(FROZEN_PRECISIONS)), .flags = SET},
    {FIELD(max_length, KEY_COUNT, "The most tokens that a model reads at once; by default its positions."), RANGE(2, MAX_TOKENS)},
    {FIELD(limit, KEY_COUNT, "Score only the first rows of each task."), RANGE(1, MANY)},
    {FIELD(shard_rows, KEY_COUNT, "Rows in one job; by default 256, or 32 for replies and 4 for whole documents."), RANGE(1, MANY)},
    {FIELD(num_fewshot, KEY_COUNT, "Solved rows to put before each question; by default what the task says, or none."), RANGE(0, 1000), .flags = KEY_NO_DEFAULT},
    {FIELD(fewshot_seed, KEY_SEED, "Decides which solved rows the default sampler draws."), .fallback = "1234"},
    {FIELD(apply_chat_template, KEY_BOOL, "Put each prompt through the model's chat template."), .fallback = "false"},
    {FIELD(fewshot_as_multiturn, KEY_BOOL, "Under a chat template, give each solved row turns of its own."), .fallback = "true"},
    {FIELD(system_instruction, KEY_TEXT, "Text to put before the task's description.")});
#undef OWNER

#define OWNER config_eval_task
static const config_key task_keys[] = {
    {FIELD(task, KEY_NODE, "The name of a task, group or tag, or that of a new task; under `group`, its members.")},
    {FIELD(include, KEY_LIST, "A task file of lm-evaluation-harness."), OF(KEY_PATH), .flags = KEY_LONE},
    {FIELD(dataset, KEY_SECTION, "The rows to score, in place of the task's own."), .section = &config_dataset_section, .flags = KEY_OPTIONAL},
    {FIELD(fewshot_dataset, KEY_SECTION, "The rows to draw solved ones from."), .section = &config_split_section, .flags = KEY_OPTIONAL},
    {FIELD(others, KEY_NODE, "Any key of a task file."), .flags = KEY_OTHERS},
    {0}};
static const config_section task_section = {sizeof(OWNER), task_keys, &settings_section, "task"};
#undef OWNER

#define OWNER config_evaluation
static const config_key evaluation_keys[] = {
    {FIELD(tasks, KEY_LIST, "What to score the targets on."), OF(KEY_SECTION, .section = &task_section, .help = "a task"), .flags = KEY_REQUIRED | KEY_NOT_EMPTY},
    {FIELD(include_path, KEY_LIST, "Folders of task files, whose tasks, groups and tags can then be named."), OF(KEY_PATH), .flags = KEY_DISTINCT},
    {FIELD(rank_by, KEY_TEXT, "TASK/METRIC, by which a grid is ranked; by default the first task's first metric."), .flags = KEY_NOT_EMPTY},
    WORKER_LABELS_KEY,
    {0}};
const config_section config_evaluation_section = {sizeof(OWNER), evaluation_keys, &settings_section, NULL};
#undef OWNER
/* clang-format on */

static void inherit(const config *c, const config_eval_settings *from, config_eval_settings *to) {
    const config_key *key;
    for (size_t i = 0; (key = config_section_key(&settings_section, i)); i++) {
        char *field = (char *)to + key->offset;
        if (!(key->flags & KEY_NO_DEFAULT) && !config_given(c, field))
            memcpy(field, (const char *)from + key->offset, config_key_size(key));
    }
}

bool config_is_builder(const char *dataset_path, config_format *format) {
    static const struct {
        const char *name;
        config_format format;
    } builders[] = {{"json", CONFIG_FORMAT_AUTO},
                    {"csv", CONFIG_FORMAT_CSV},
                    {"parquet", CONFIG_FORMAT_PARQUET},
                    {"text", CONFIG_FORMAT_TEXT}};
    for (size_t i = 0; i < ARRAY_COUNT(builders); i++) {
        if (strcmp(dataset_path, builders[i].name) == 0) {
            *format = builders[i].format;
            return true;
        }
    }
    return false;
}

/* Replaces the paths at or below `*node` with absolute ones. A dataset's `type` lets a hub id stay. */
static drover_status resolve_paths(config_loader *l, config_key_type type, const config_node **node) {
    config_node *copy = config_node_copy(l->memory, *node, 0);
    if (!copy)
        return error_memory(l->err);
    *node = copy;
    config_model found;
    if (copy->kind == NODE_SCALAR) {
        void *field = type == KEY_PATH ? (void *)&found.source : &found;
        TRY(config_bind_scalar(l, &(config_key){.type = type}, "a path", copy, field));
        copy->text = found.source;
    }
    for (size_t i = 0; i < copy->count; i++)
        TRY(resolve_paths(l, type, &copy->entries[i].value));
    return DROVER_OK;
}

/* Does so for the paths among the harness's keys, so that the resolved config reads the same files from any
 * folder. The data_files of a data set are relative to that data set. */
static drover_status resolve_keys(config_loader *l, bool in_data_set, const config_node **node) {
    config_node *copy = config_node_copy(l->memory, *node, 0);
    if (!copy)
        return error_memory(l->err);
    *node = copy;
    config_entry *source = config_node_find(copy, "dataset_path");
    config_format format;
    if (source && (in_data_set = !config_is_builder(source->value->text, &format)))
        TRY(resolve_paths(l, KEY_MODEL, &source->value));
    for (config_entry *entry = copy->entries; entry < copy->entries + copy->count; entry++) {
        const char *key = entry->key ? entry->key : "task";
        if (!strcmp(key, "task") || !strcmp(key, "dataset_kwargs"))
            TRY(resolve_keys(l, in_data_set, &entry->value));
        else if (!strcmp(key, "dataset") || !strcmp(key, "fewshot_dataset") ||
                 (!strcmp(key, "data_files") && !in_data_set))
            TRY(resolve_paths(l, KEY_PATH, &entry->value));
    }
    return DROVER_OK;
}

static drover_status finish_task(config_loader *l, const config_evaluation *e, config_eval_task *t) {
    if (!t->task && !t->include.count)
        return error_input(l->err, "%s: a task needs the key 'task' or 'include'", t->settings.where);
    inherit(l->variant, &e->settings, &t->settings);
    TRY(config_finish_targets(l, &t->settings.targets));
    const config_entry *output = config_node_find(t->others, "output_type");
    config_task kind = !output                                        ? CONFIG_TASK_CAUSAL_LM
                       : strcmp(output->value->text, "classify") == 0 ? CONFIG_TASK_CLASSIFY
                       : strcmp(output->value->text, "regress") == 0  ? CONFIG_TASK_REGRESS
                                                                      : CONFIG_TASK_CAUSAL_LM;
    TRY(config_finish_task_dataset(l, t->dataset, kind));
    TRY(config_finish_dataset(l, t->fewshot_dataset, false));
    if (t->dataset)
        ((config_dataset *)t->dataset)->evaluates = true;
    if (t->task)
        TRY(resolve_keys(l, false, &t->task));
    return resolve_keys(l, false, &t->others);
}

drover_status config_finish_evaluation(config_loader *l, config_evaluation *e) {
    const config *c = l->variant;
    const char *last = c->stages.count ? c->stages.items[c->stages.count - 1].name : "base";
    config_model fallback = {last, last};
    bool needed = false;
    for (size_t i = 0; i < e->tasks.count; i++)
        needed |= !e->tasks.items[i].settings.targets.count;
    if (!e->settings.targets.count && needed)
        LIST_OF_ONE(l, e->settings.targets, fallback);
    if (!e->settings.precisions.count)
        LIST_OF_ONE(l, e->settings.precisions, c->experiment.precision);
    TRY(arena_status(l->memory, l->err));
    TRY(config_finish_targets(l, &e->settings.targets));
    for (size_t i = 0; i < e->tasks.count; i++)
        TRY(finish_task(l, e, &e->tasks.items[i]));
    return DROVER_OK;
}
