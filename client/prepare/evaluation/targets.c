#include "client/prepare/evaluation/targets.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <drover/adapter.h>

#include "client/hub/hub.h"
#include "client/prepare/base_name.h"
#include "client/prepare/evaluation/spec.h"
#include "common/file.h"
#include "common/mnli.h"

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
            shared |= strcmp(paths[i], paths[index]) != 0 && strcmp(end, last_parts(paths[i], parts)) == 0;
        if (!shared || end == whole)
            return end;
    }
}

/* ---- Models and adapters ---- */

/* The experiment's base model or, if it has none, the one that the adapter names. */
static drover_status find_base(preparer *p, const config_model *listed, const prepared_model *folder,
                               const prepared_model **base, drover_error *err) {
    if (p->config->experiment.base_model.name)
        return preparer_model(p, &p->config->experiment.base_model, base, err);
    const char *where = config_where(p->config, listed);
    if (preparer_adapter_base(p, folder, base, err) != DROVER_OK) {
        return error_wrap(err,
                          "%s: experiment.base_model is not set, and the base of adapter '%s' cannot be used",
                          where, listed->name);
    }
    if (!*base) {
        return error_input(err, "%s: adapter '%s' names no base model; set experiment.base_model", where,
                           listed->name);
    }
    return DROVER_OK;
}

static drover_status resolve_adapter(preparer *p, evaluation_target *target, drover_error *err) {
    TRY(preparer_adapter(p, target->listed, &target->adapter, err));
    TRY(find_base(p, target->listed, target->adapter, &target->model, err));
    const drover_files *files = &target->adapter->files;
    drover_adapter *adapter = NULL;
    if (drover_adapter_load(files, target->model->info, &adapter, err) != DROVER_OK)
        return error_wrap(err, "%s", config_where(p->config, target->listed));
    base_name_check(adapter, target->listed->name, p->config->experiment.base_model.source);
    drover_adapter_free(adapter);
    return DROVER_OK;
}

static drover_status resolve_own(preparer *p, evaluation_target *target, drover_error *err) {
    TRY(preparer_model(p, &p->config->experiment.base_model, &target->model, err));
    int index = config_find_stage(p->config, target->listed->name);
    target->stage = index < 0 ? NULL : &p->config->stages.items[index];
    return DROVER_OK;
}

static drover_status resolve_source(preparer *p, evaluation_target *target, drover_error *err) {
    const config_model *listed = target->listed;
    if (is_own_name(p->config, listed))
        return resolve_own(p, target, err);
    bool is_adapter = false;
    if (hub_is_adapter(listed->source, p->config->dir, &is_adapter, err) != DROVER_OK) {
        return error_wrap(err, "%s: target '%s' is neither base nor a stage", config_where(p->config, listed),
                          listed->name);
    }
    if (is_adapter)
        return resolve_adapter(p, target, err);
    return preparer_model(p, listed, &target->model, err);
}

static drover_status resolve_target(preparer *p, evaluation_target *target, drover_error *err) {
    const char *where = config_where(p->config, target->listed);
    TRY(resolve_source(p, target, err));
    int stage = target->stage ? (int)(target->stage - p->config->stages.items) : -1;
    if (preparer_usage(p, target->model, target->adapter, stage, &target->usage, err) != DROVER_OK)
        return error_wrap(err, "%s: target '%s'", where, target->listed->name);
    if (!target->usage->tokenizer) {
        return error_input(err, "%s: target '%s': %s has no tokenizer", where, target->listed->name,
                           drover_files_label(&target->model->files));
    }
    if (!path_stays_inside(target->name))
        return error_input(err, "%s: target '%s' cannot name a folder of predictions", where, target->name);
    Drover__TaskTarget *message = CODEC_NEW(p->memory, TaskTarget, task_target);
    if (!message)
        return error_memory(err);
    message->name = (char *)target->name;
    message->model = target->model->folder;
    message->adapter = target->adapter ? target->adapter->folder : NULL;
    message->stage = (uint32_t)(stage + 1);
    return evaluation_add_target(p, message, &target->index, err);
}

drover_status evaluation_targets_resolve(preparer *p, const config_model *const *listed, size_t count,
                                         evaluation_target **targets, drover_error *err) {
    evaluation_target *all = *targets = ARENA_NEW(p->memory, evaluation_target, count);
    const char **paths = ARENA_NEW(p->memory, const char *, count);
    for (size_t i = 0; paths && i < count; i++)
        paths[i] = plain_path(p, listed[i]);
    if (!all || !paths || p->memory->failed)
        return error_memory(err);
    for (size_t i = 0; i < count; i++) {
        size_t first = 0;
        while (strcmp(paths[first], paths[i]) != 0)
            first++;
        if (first < i) {
            all[i] = all[first];
            continue;
        }
        all[i] = (evaluation_target){.listed = listed[i], .name = shortest_distinct_end(paths, count, i)};
        for (size_t j = 0; j < i; j++) {
            if (strcmp(all[i].name, all[j].name) == 0)
                return error_input(err, "%s: two targets would be called '%s'",
                                   config_where(p->config, listed[i]), all[i].name);
        }
        TRY(resolve_target(p, &all[i], err));
    }
    return DROVER_OK;
}
