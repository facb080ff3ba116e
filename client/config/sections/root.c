/* The top of a config, and `experiment`. */
#include <ctype.h>
#include <drover/team.h>
#include <string.h>
#include <time.h>

#include "client/config/sections/section.h"
#include "common/file.h"

/* clang-format off */
#define OWNER config_experiment
static const config_section experiment_section = SECTION(
    {FIELD(name, KEY_NAME, "The experiment's name; by default the file's stem.")},
    {FIELD(base_model, KEY_MODEL, "A folder or a hub id."), .elsewhere = "model_name model_name_or_path"},
    {FIELD(output_dir, KEY_TEXT, "Where results go, from the current folder; by default runs/<name>."), .flags = KEY_NOT_EMPTY},
    {FIELD(seed, KEY_SEED, "Decides starting weights, row order and dropout."), .fallback = "42"},
    {FIELD(precision, KEY_WORD, "Of the frozen base, in stages, validation and evaluation."), .fallback = "fp32", WORDS(FROZEN_PRECISIONS), .elsewhere = "dtype torch_dtype"},
    {FIELD(backend, KEY_WORD, "Drover's kernels or OpenBLAS."), .fallback = "native", WORDS(BACKENDS)},
    {FIELD(tensor_parallel, KEY_COUNT, "The workers that hold one model between them, in stages, validation and evaluation."), .fallback = "1", RANGE(1, DROVER_MAX_TEAM)},
    {FIELD(chat_template, KEY_PATH, "A file of Jinja that replaces the model's chat template.")},
    {FIELD(chat_date, KEY_TEXT, "The day that a chat template sees, as YYYY-MM-DD.")},
    {FIELD(chat_template_kwargs, KEY_NODE, "Variables for the chat template, such as enable_thinking, wherever a dataset has none of its own.")});
#undef OWNER

#define OWNER config
static const config_section root_section = SECTION(
    {FIELD(experiment, KEY_SECTION, "What all the work shares."), .section = &experiment_section},
    {RENAMED("precision_sweep", sweep, KEY_SECTION, "Times workloads across precisions; lists are crossed."), .section = &config_sweep_section, .flags = KEY_OPTIONAL},
    {RENAMED("progressive_stages", stages, KEY_LIST, "Fine-tuning stages, each starting from the one before."), OF(KEY_SECTION, .section = &config_stage_section, .help = "a stage")},
    {RENAMED("mnli_validation", validation, KEY_SECTION, "Scores models on MNLI."), .section = &config_validation_section, .flags = KEY_OPTIONAL},
    {FIELD(evaluation, KEY_SECTION, "Scores models on benchmarks and on labelled rows."), .section = &config_evaluation_section, .flags = KEY_OPTIONAL | KEY_MAY_LEND},
    {FIELD(search, KEY_SECTION, "Random trials, and successive halving over them or the grid."), .section = &config_search_section, .flags = KEY_OPTIONAL | KEY_MAY_LEND});
#undef OWNER
/* clang-format on */

const config_key config_root_key = {.type = KEY_SECTION, .section = &root_section};

drover_status config_need_base_model(config_loader *l, const void *field, const char *who) {
    if (!l->variant->experiment.base_model.name)
        return REFUSE(l, field, "%s needs experiment.base_model", who);
    return DROVER_OK;
}

drover_status config_finish_targets(config_loader *l, config_models *targets) {
    const config *c = l->variant;
    for (config_model *target = targets->items; target < targets->items + targets->count; target++) {
        bool base = strcmp(target->name, "base") == 0;
        if (base)
            TRY(config_need_base_model(l, targets, "the target 'base'"));
        if (base || config_find_stage(c, target->name) >= 0)
            target->source = target->name;
    }
    return DROVER_OK;
}

drover_status config_chat_variables(config_loader *l, const config_node *const *kwargs, const char **json) {
    if (!*kwargs)
        return DROVER_OK;
    if ((*kwargs)->kind != NODE_MAP)
        return REFUSE(l, kwargs, "chat_template_kwargs must be a map, as in {enable_thinking: false}");
    for (const config_entry *entry = (*kwargs)->entries; entry < (*kwargs)->entries + (*kwargs)->count;
         entry++)
        if (strcmp(entry->key, "messages") == 0 || strcmp(entry->key, "add_generation_prompt") == 0)
            return error_input(l->err,
                               "%s: chat_template_kwargs cannot hold %s, which Drover sets for each row",
                               entry->where, entry->key);
    buffer text = {0};
    json_t *variables = config_node_to_json(*kwargs);
    json_write(&text, variables, 0);
    json_decref(variables);
    *json = text.failed ? NULL : arena_strdup(l->memory, buffer_text(&text));
    buffer_free(&text);
    return *json ? DROVER_OK : error_memory(l->err);
}

static const char *name_from_path(arena *memory, const char *path) {
    char *name = arena_strdup(memory, path_name(path));
    if (!name)
        return NULL;
    char *dot = strrchr(name, '.');
    if (dot)
        *dot = '\0';
    for (char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("_-.", *c))
            *c = '_';
    name += strspn(name, "_-.");
    return *name && strlen(name) <= 100 ? name : "experiment";
}

static drover_status finish_experiment(config_loader *l, config_experiment *e) {
    if (!e->name)
        e->name = name_from_path(l->memory, l->path);
    if (!e->output_dir && e->name)
        e->output_dir = arena_printf(l->memory, "runs/%s", e->name);
    struct tm day = {0};
    if (e->chat_date &&
        (strlen(e->chat_date) != 10 || strptime(e->chat_date, "%Y-%m-%d", &day) != e->chat_date + 10))
        return REFUSE(l, &e->chat_date, "chat_date must be YYYY-MM-DD, not '%.100s'", e->chat_date);
    TRY(config_chat_variables(l, &e->chat_template_kwargs, &e->chat_variables));
    return arena_status(l->memory, l->err);
}

drover_status config_apply_rules(config_loader *l) {
    config *c = l->variant;
    if (!c->sweep && !c->stages.count && !c->validation && !c->evaluation)
        return error_input(l->err,
                           "%s: there is no work to do; add precision_sweep, progressive_stages, "
                           "evaluation or mnli_validation (drover init writes a starter config)",
                           c->where);
    TRY(finish_experiment(l, &c->experiment));
    if (c->experiment.tensor_parallel > 1 && !c->stages.count && !c->validation && !c->evaluation)
        return REFUSE(l, &c->experiment.tensor_parallel,
                      "tensor_parallel is for stages and evaluation; a sweep times each worker alone");
    if (c->sweep)
        TRY(config_finish_sweep(l, (config_sweep *)c->sweep));
    for (size_t i = 0; i < c->stages.count; i++)
        TRY(config_finish_stage(l, i));
    if (c->evaluation)
        TRY(config_finish_evaluation(l, (config_evaluation *)c->evaluation));
    return c->validation ? config_finish_validation(l, (config_validation *)c->validation) : DROVER_OK;
}
