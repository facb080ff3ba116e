#include "client/prepare/evaluation/old_targets.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <drover/adapter.h>

#include "client/hub/hub.h"
#include "client/prepare/base_name.h"
#include "client/prepare/evaluation/targets.h"
#include "common/file.h"
#include "common/log.h"
#include "common/mnli.h"

typedef struct {
    size_t count; /* 0: the target has no head. */
    const char *names[MNLI_LABELS];
    bool assumed; /* An adapter's head that names no labels. */
} head_labels;

static bool is_own_name(const config *variant, const config_model *target) {
    return strcmp(target->name, "base") == 0 || config_find_stage(variant, target->name) >= 0;
}

/* ---- Names ---- */

static const char *last_parts(const char *path, size_t count) {
    const char *start = path + strlen(path);
    while (start > path && (start[-1] != '/' || --count > 0))
        start--;
    return start + (*start == '/');
}

/* A folder or hub id with no trailing slash and no "." or ".." part. NULL if memory runs out. */
static const char *plain_path(preparer *p, const config_model *target) {
    if (is_own_name(p->config, target))
        return target->name;
    char *path = arena_strdup(p->memory, target->source);
    for (size_t end = path ? strlen(path) : 0; end > 1 && path[end - 1] == '/'; end--)
        path[end - 1] = '\0';
    char real[PATH_MAX];
    if (path && path[0] == '/' && !path_stays_inside(path + 1) && realpath(path, real))
        return arena_strdup(p->memory, real);
    return path;
}

static const char *shortest_distinct_end(const char *const *paths, size_t count, size_t index) {
    const char *whole = last_parts(paths[index], SIZE_MAX);
    for (size_t parts = 1;; parts++) {
        const char *end = last_parts(paths[index], parts);
        bool shared = false;
        for (size_t i = 0; i < count; i++)
            shared |= i != index && strcmp(end, last_parts(paths[i], parts)) == 0;
        if (!shared || end == whole)
            return end;
    }
}

static drover_status name_targets(preparer *p, validation_target *targets, drover_error *err) {
    const config_models *listed = &p->config->validation->targets;
    const char **paths = ARENA_NEW(p->memory, const char *, listed->count);
    for (size_t i = 0; paths && i < listed->count; i++)
        paths[i] = plain_path(p, &listed->items[i]);
    if (!paths || p->memory->failed)
        return error_memory(err);
    for (size_t i = 0; i < listed->count; i++) {
        const char *name = shortest_distinct_end(paths, listed->count, i);
        const char *where = config_where(p->config, &listed->items[i]);
        if (!path_stays_inside(name))
            return error_input(err, "%s: target '%s' cannot name a folder of predictions", where, name);
        for (size_t j = 0; j < i; j++)
            if (strcmp(name, targets[j].message->name) == 0)
                return error_input(err, "%s: target '%s' is listed twice", where, listed->items[i].name);
        targets[i].message->name = (char *)name;
    }
    return DROVER_OK;
}

/* ---- Models and adapters ---- */

static head_labels model_labels(const prepared_model *model) {
    head_labels head = {.count = model->info->label_count};
    for (size_t i = 0; i < MNLI_LABELS && i < head.count; i++)
        head.names[i] = model->info->labels[i];
    return head;
}

/* The experiment's base model or, if it has none, the one that the adapter names. */
static drover_status find_base(preparer *p, const config_model *listed, const prepared_model *folder,
                               const prepared_model **base, drover_error *err) {
    if (p->config->experiment.base_model.name)
        return preparer_model(p, &p->config->experiment.base_model, base, err);
    const char *where = config_where(p->config, listed);
    drover_adapter *adapter = NULL;
    if (drover_adapter_load(&folder->files, NULL, &adapter, err) != DROVER_OK)
        return error_wrap(err, "%s", where);
    const char *name = drover_adapter_base_name(adapter);
    config_model *named = name ? ARENA_NEW(p->memory, config_model, 1) : NULL;
    if (named)
        named->name = named->source = arena_strdup(p->memory, name);
    drover_adapter_free(adapter);
    TRY(arena_status(p->memory, err));
    if (!named) {
        return error_input(err, "%s: adapter '%s' names no base model; set experiment.base_model", where,
                           listed->name);
    }
    if (preparer_model(p, named, base, err) != DROVER_OK) {
        return error_wrap(err,
                          "%s: experiment.base_model is not set, and the base of adapter '%s' cannot be used",
                          where, listed->name);
    }
    return DROVER_OK;
}

static drover_status resolve_adapter(preparer *p, const config_model *listed, validation_target *target,
                                     head_labels *head, drover_error *err) {
    const prepared_model *folder = NULL;
    TRY(preparer_adapter(p, listed, &folder, err));
    TRY(find_base(p, listed, folder, &target->model, err));
    drover_adapter *adapter = NULL;
    if (drover_adapter_load(&folder->files, target->model->info, &adapter, err) != DROVER_OK)
        return error_wrap(err, "%s", config_where(p->config, listed));
    base_name_check(adapter, listed->name, p->config->experiment.base_model.source);
    target->message->scorer->adapter = folder->folder;
    *head = model_labels(target->model);
    if (drover_adapter_label_count(adapter) > 0) {
        head->count = drover_adapter_label_count(adapter);
        head->assumed = !drover_files_find(&folder->files, DROVER_ADAPTER_LABELS_FILE);
        for (size_t i = 0; i < MNLI_LABELS && i < head->count; i++)
            head->names[i] = arena_strdup(p->memory, drover_adapter_label(adapter, i));
    }
    drover_adapter_free(adapter);
    return arena_status(p->memory, err);
}

static drover_status resolve_own(preparer *p, const config_model *listed, validation_target *target,
                                 head_labels *head, drover_error *err) {
    TRY(preparer_model(p, &p->config->experiment.base_model, &target->model, err));
    *head = model_labels(target->model);
    int index = config_find_stage(p->config, listed->name);
    if (index < 0)
        return DROVER_OK;
    const config_stage *stage = &p->config->stages.items[index];
    target->message->stage = (uint32_t)index + 1;
    if (!target->template_text)
        target->template_text = stage->template_text;
    if (stage->task == CONFIG_TASK_MNLI) {
        *head = (head_labels){.count = MNLI_LABELS};
        for (int32_t i = 0; i < MNLI_LABELS; i++)
            head->names[i] = examples_label_name(i);
    }
    return DROVER_OK;
}

static drover_status resolve_source(preparer *p, const config_model *listed, validation_target *target,
                                    head_labels *head, drover_error *err) {
    if (is_own_name(p->config, listed))
        return resolve_own(p, listed, target, head, err);
    bool is_adapter = false;
    if (hub_is_adapter(listed->source, p->config->dir, &is_adapter, err) != DROVER_OK) {
        return error_wrap(err, "%s: target '%s' is neither base nor a stage", config_where(p->config, listed),
                          listed->name);
    }
    if (is_adapter)
        return resolve_adapter(p, listed, target, head, err);
    TRY(preparer_model(p, listed, &target->model, err));
    *head = model_labels(target->model);
    return DROVER_OK;
}

/* ---- Scoring ---- */

static drover_status score_by_head(preparer *p, const head_labels *head, Drover__ValidationTarget *message,
                                   drover_error *err) {
    if (head->count == 0)
        return error_input(err, "it has no classification head; train one in a stage with task: mnli");
    if (head->count != MNLI_LABELS)
        return error_input(err, "its head has %zu labels, and MNLI has 3", head->count);
    uint32_t *rows = ARENA_NEW(p->memory, uint32_t, MNLI_LABELS);
    if (!rows)
        return error_memory(err);
    message->scorer->head_rows = rows;
    message->scorer->n_head_rows = MNLI_LABELS;
    bool named = validation_join_labels(head->names, rows);
    message->takes_label_order = !named || head->assumed;

    const config_strings *order = &p->config->validation->label_order;
    if (message->takes_label_order && order->count == MNLI_LABELS)
        named = validation_join_labels(order->items, rows);
    if (!named) {
        return error_input(err,
                           "its labels are called %s, %s and %s; say what they mean with "
                           "mnli_validation.label_order, such as [entailment, neutral, contradiction]",
                           head->names[0], head->names[1], head->names[2]);
    }
    return DROVER_OK;
}

static drover_status score_by_prompt(preparer *p, validation_target *target, drover_error *err) {
    if (target->model->info->kind != DROVER_MODEL_DECODER) {
        return error_input(err, "%s is not a decoder, so it cannot be scored by prompt",
                           target->model->info->family);
    }
    Drover__ValidationScorer *scorer = target->message->scorer;
    scorer->answer_tokens = ARENA_NEW(p->memory, int32_t, MNLI_LABELS);
    if (!scorer->answer_tokens)
        return error_memory(err);
    scorer->n_answer_tokens = MNLI_LABELS;
    return examples_mnli_answers(target->model->tokenizer, target->template_text, scorer->answer_tokens, err);
}

static drover_status choose_scoring(preparer *p, const head_labels *head, validation_target *target,
                                    drover_error *err) {
    if (!target->model->tokenizer)
        return error_input(err, "%s has no tokenizer", drover_files_label(&target->model->files));
    config_scoring scoring = p->config->validation->scoring;
    if (scoring == CONFIG_SCORING_AUTO) {
        bool decoder = target->model->info->kind == DROVER_MODEL_DECODER;
        scoring = head->count == 0 && decoder ? CONFIG_SCORING_PROMPT : CONFIG_SCORING_HEAD;
    }
    return scoring == CONFIG_SCORING_HEAD ? score_by_head(p, head, target->message, err)
                                          : score_by_prompt(p, target, err);
}

static drover_status resolve_target(preparer *p, const config_model *listed, validation_target *target,
                                    drover_error *err) {
    target->template_text = p->config->validation->template_text;
    target->message = CODEC_NEW(p->memory, ValidationTarget, validation_target);
    Drover__ValidationScorer *scorer = CODEC_NEW(p->memory, ValidationScorer, validation_scorer);
    if (!target->message || !scorer)
        return error_memory(err);
    target->message->scorer = scorer;
    head_labels head = {0};
    TRY(resolve_source(p, listed, target, &head, err));
    target->message->model = target->model->folder;
    if (choose_scoring(p, &head, target, err) != DROVER_OK)
        return error_wrap(err, "%s: target '%s'", config_where(p->config, listed), listed->name);
    return DROVER_OK;
}

drover_status validation_targets_resolve(preparer *p, validation_target **targets, drover_error *err) {
    const config_validation *section = p->config->validation;
    validation_target *all = ARENA_NEW(p->memory, validation_target, section->targets.count);
    if (!all)
        return error_memory(err);
    bool order_used = false;
    for (size_t i = 0; i < section->targets.count; i++) {
        TRY(resolve_target(p, &section->targets.items[i], &all[i], err));
        order_used |= all[i].message->takes_label_order;
    }
    if (section->label_order.count > 0 && !order_used) {
        log_warning("%s: label_order has no effect: it is only for heads that do not name their labels",
                    config_where(p->config, &section->label_order));
    }
    *targets = all;
    return name_targets(p, all, err);
}
