#include "client/prepare/evaluation/tasks.h"

#include <string.h>
#include <strings.h>

#include "client/config/loader.h"
#include "client/prepare/evaluation/classify.h"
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

static bool has_labels(const classify_labels *head, config_strings names) {
    size_t found = 0;
    for (size_t i = 0; i < names.count; i++)
        for (size_t j = 0; j < head->count; j++)
            found += strcasecmp(names.items[i], head->names[j]) == 0;
    return found == names.count && found == head->count;
}

/* Where a task can be put either way, a decoder's classifier counts only if it has the task's labels. */
static bool by_classifier(const task_spec *spec, const evaluation_target *target) {
    const classify_labels *head = &target->usage->head;
    return task_is_for_classifiers(spec) || (spec->labelled && head->count &&
                                             (target->model->info->kind != DROVER_MODEL_DECODER ||
                                              has_labels(head, spec->labelled->label_names)));
}

/* NULL if it can. */
static const char *why_unable(const task_spec *spec, const evaluation_target *target) {
    const classify_labels *head = &target->usage->head;
    bool regress = spec->message->output == DROVER__TASK_OUTPUT__TASK_OUTPUT_REGRESS;
    if (!by_classifier(spec, target))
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

typedef struct {
    evaluation_target *items;
    size_t count;
} target_list;

static void add_once(target_list *list, const evaluation_target *target) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].index == target->index)
            return;
    list->items[list->count++] = *target;
}

/* One list of targets may serve language models' tasks and classifiers' alike, so a pair that makes no sense
 * is left out with a warning. It is an error if the entry itself asks for it, or no target is left. */
static drover_status choose_targets(preparing *x, const task_spec *spec, target_list *prompted,
                                    target_list *classifiers) {
    const config_models *wanted = &spec->settings->targets;
    bool own = wanted->items != x->section->settings.targets.items;
    size_t first = 0;
    while (x->listed[first] != wanted->items)
        first++;
    const evaluation_target *targets = &x->targets[first], *end = targets + wanted->count;
    *prompted = (target_list){.items = ARENA_NEW(x->p->memory, evaluation_target, wanted->count)};
    *classifiers = (target_list){.items = ARENA_NEW(x->p->memory, evaluation_target, wanted->count)};
    TRY(arena_status(x->p->memory, x->err));
    for (const evaluation_target *target = targets; target < end; target++)
        if (!why_unable(spec, target))
            add_once(by_classifier(spec, target) ? classifiers : prompted, target);
    for (const evaluation_target *target = targets; target < end; target++) {
        const char *why = why_unable(spec, target), *task = spec->message->name;
        if (why && (own || prompted->count + classifiers->count == 0))
            return error_input(x->err, "%s: %s cannot be scored on %s: %s", spec->settings->where,
                               target->name, task, why);
        if (why)
            evaluation_warn(x->p, "%s is not scored on %s: %s", target->name, task, why);
        else if (spec->labelled && target->usage->head.count && !by_classifier(spec, target))
            evaluation_warn(x->p, "%s is scored on %s by prompt, since its classifier has other labels",
                            target->name, task);
    }
    return DROVER_OK;
}

/* If language models have taken the task's name, this one gets ".classifier" after it. */
static drover_status add_for_classifiers(preparing *x, const task_spec *spec, target_list targets,
                                         bool second, uint32_t *place) {
    Drover__Task *task = CODEC_NEW(x->p->memory, Task, task);
    char *name = arena_printf(x->p->memory, "%s%s", spec->message->name, second ? ".classifier" : "");
    TRY(arena_status(x->p->memory, x->err));
    task->name = name;
    task->metrics = spec->message->metrics;
    task->n_metrics = spec->message->n_metrics;
    const config_eval_settings *s = spec->settings;
    evaluation_classify request = {.task = task,
                                   .dataset = spec->labelled,
                                   .targets = targets.items,
                                   .target_count = targets.count,
                                   .precisions = s->precisions,
                                   .max_length = s->max_length,
                                   .shard_rows = task_shard_rows(spec),
                                   .worker_labels = &x->section->labels};
    uint32_t unused;
    return evaluation_add_classify(x->p, &request, second ? &unused : place, x->err);
}

static drover_status add_task(preparing *x, size_t number) {
    const task_spec *spec = &x->set.tasks[number];
    target_list prompted, classifiers;
    TRY(choose_targets(x, spec, &prompted, &classifiers));
    bool first_of_entry = number == 0 || spec[-1].settings != spec->settings;
    prompted_task task = {spec, prompted.items, prompted.count, first_of_entry};
    drover_status status =
        prompted.count ? prompted_task_add(x->p, &task, &x->places[number], x->err) : DROVER_OK;
    if (status == DROVER_OK && classifiers.count)
        status = add_for_classifiers(x, spec, classifiers, prompted.count > 0, &x->places[number]);
    return status == DROVER_OK ? DROVER_OK : error_wrap(x->err, "the task %s", spec->message->name);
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
