#include "client/prepare/evaluation/tasks.h"

#include <string.h>

#include "client/config/loader.h"
#include "client/prepare/evaluation/spec.h"
#include "client/prepare/evaluation/tasks_prompted.h"
#include "client/tasks/scoring.h"
#include "client/tasks/tasks.h"

typedef struct {
    preparer *p;
    const config_evaluation *section;
    task_set set;
    /* The section's targets, then those that entries have of their own. */
    const config_model **listed;
    evaluation_target *targets;
    size_t target_count;
    uint32_t *places; /* Of each of the set's tasks, in the spec. */
    drover_error *err;
} preparing;

/* An entry without targets of its own shares the section's list. */
static void list_targets(preparing *x, config_models models) {
    for (size_t i = 0; i < models.count; i++) {
        if (x->listed)
            x->listed[x->target_count] = &models.items[i];
        x->target_count++;
    }
}

static void list_all_targets(preparing *x) {
    x->target_count = 0;
    list_targets(x, x->section->settings.targets);
    for (size_t i = 0; i < x->section->tasks.count; i++)
        if (x->section->tasks.items[i].settings.targets.items != x->section->settings.targets.items)
            list_targets(x, x->section->tasks.items[i].settings.targets);
}

static drover_status resolve_targets(preparing *x) {
    list_all_targets(x);
    if (!(x->listed = ARENA_NEW(x->p->memory, const config_model *, x->target_count)))
        return error_memory(x->err);
    list_all_targets(x);
    return evaluation_targets_resolve(x->p, x->listed, x->target_count, &x->targets, x->err);
}

/* NULL if it can. */
static const char *why_unable(const task_spec *spec, const evaluation_target *target) {
    const classify_labels *head = &target->usage->head;
    bool regress = spec->message->output == DROVER__TASK_OUTPUT__TASK_OUTPUT_REGRESS;
    if (!task_is_for_classifiers(spec))
        return target->model->info->kind == DROVER_MODEL_DECODER
                   ? NULL
                   : "it is no causal language model (a classifier takes output_type: classify or regress)";
    if (!head->count)
        return "it has no classifier";
    if (regress != (head->kind == CLASSIFY_SCORE))
        return regress ? "it predicts labels, which output_type: classify takes"
                       : "it predicts a score, which output_type: regress takes";
    return NULL;
}

/* One list of targets may serve language models' tasks and classifiers' alike, so a pair that makes no sense
 * is left out with a warning. It is an error if the entry itself asks for it, or no target is left. */
static drover_status choose_targets(preparing *x, const task_spec *spec, evaluation_target *chosen,
                                    size_t *count) {
    const config_models *wanted = &spec->settings->targets;
    bool own = wanted->items != x->section->settings.targets.items;
    size_t first = 0;
    while (x->listed[first] != wanted->items)
        first++;
    const evaluation_target *targets = &x->targets[first], *end = targets + wanted->count;
    for (const evaluation_target *target = targets; target < end; target++) {
        bool repeat = false;
        for (size_t i = 0; i < *count; i++)
            repeat |= chosen[i].index == target->index;
        if (!repeat && !why_unable(spec, target))
            chosen[(*count)++] = *target;
    }
    for (const evaluation_target *target = targets; target < end; target++) {
        const char *why = why_unable(spec, target);
        if (why && (own || !*count))
            return error_input(x->err, "%s: %s cannot be scored on %s: %s", spec->settings->where,
                               target->name, spec->message->name, why);
        if (why)
            evaluation_warn(x->p, "%s is not scored on %s: %s", target->name, spec->message->name, why);
    }
    return DROVER_OK;
}

static drover_status add_task(preparing *x, size_t number) {
    const task_spec *spec = &x->set.tasks[number];
    evaluation_target *chosen = ARENA_NEW(x->p->memory, evaluation_target, spec->settings->targets.count);
    size_t count = 0;
    TRY(arena_status(x->p->memory, x->err));
    TRY(choose_targets(x, spec, chosen, &count));
    bool first_of_entry = number == 0 || spec[-1].settings != spec->settings;
    if (prompted_task_add(x->p, &(prompted_task){spec, chosen, count, first_of_entry}, &x->places[number],
                          x->err) != DROVER_OK)
        return error_wrap(x->err, "the task %s", spec->message->name);
    return DROVER_OK;
}

static drover_status add_group(preparing *x, Drover__TaskGroup *group) {
    for (size_t i = 0; i < group->n_tasks; i++)
        group->tasks[i] = x->places[group->tasks[i]];
    return group->n_metrics ? evaluation_add_group(x->p, group, x->err) : DROVER_OK;
}

/* ---- rank_by ---- */

static void list_figures(const task_set *set, buffer *names) {
    for (const task_spec *spec = set->tasks; spec < set->tasks + set->count; spec++)
        task_list_figures(spec->message, names);
    for (const Drover__TaskGroup *group = set->groups; group < set->groups + set->group_count; group++)
        for (size_t i = 0; i < group->n_metrics; i++)
            buffer_printf(names, "%s/%s\n", group->name, group->metrics[i]->name);
}

static drover_status check_rank_by(preparing *x) {
    const char *wanted = x->section->rank_by;
    buffer names = {0};
    list_figures(&x->set, &names);
    config_nearest nearest = {.word = wanted};
    bool found = false;
    for (char *name = names.data, *end; name && (end = strchr(name, '\n')); name = end + 1) {
        *end = '\0';
        found |= strcmp(name, wanted) == 0;
        config_nearest_try(&nearest, name);
    }
    drover_status status = buffer_status(&names, x->err);
    if (status == DROVER_OK && !found)
        status =
            error_input(x->err, "%s: rank_by must be one of the run's TASK/METRIC, such as %s, not '%.200s'",
                        config_where(x->p->config, &x->section->rank_by), nearest.best, wanted);
    buffer_free(&names);
    return status;
}

static drover_status add_all(preparing *x, task_catalog *catalog) {
    preparer *p = x->p;
    TRY(task_set_read(catalog, p->config, x->section->tasks, x->section->include_path, &x->set, x->err));
    if (x->section->rank_by)
        TRY(check_rank_by(x));
    TRY(resolve_targets(x));
    if (!(x->places = ARENA_NEW(p->memory, uint32_t, x->set.count)))
        return error_memory(x->err);
    for (size_t i = 0; i < x->set.count; i++)
        TRY(add_task(x, i));
    for (size_t i = 0; i < x->set.group_count; i++)
        TRY(add_group(x, &x->set.groups[i]));
    if (x->section->rank_by)
        p->variant->evaluation->rank_by = (char *)x->section->rank_by;
    return DROVER_OK;
}

drover_status prepare_tasks(preparer *p, task_catalog *files, drover_error *err) {
    preparing x = {.p = p, .section = p->config->evaluation, .err = err};
    drover_status status = add_all(&x, files);
    task_set_close(&x.set);
    return status;
}
