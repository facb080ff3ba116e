#include "client/tasks/selection.h"

#include <ctype.h>
#include <string.h>

#include "client/tasks/keys.h"
#include "common/file.h"
#include "common/text.h"

#define MAX_NAME_BYTES 200

/* A group's own keys. Its others pass to its members. */
static const char *const group_keys[] = {"group",    "group_alias", "task", "aggregate_metric_list",
                                         "metadata", "tag",         "name", NULL};

typedef struct {
    task_selection *selection;
    arena *memory;
    const config_eval_task *entry;
    const char *folder; /* Of the entry's file, or NULL. */
    const char *parent; /* The group in hand, or NULL. */
    buffer members;     /* uint32_t: the tasks met so far, with repeats. A group's are a stretch of them. */
    drover_error *err;
} expansion;

static drover_status add_member(expansion *x, const config_node *member, const config_node *overrides,
                                size_t depth);

static drover_status result_name(expansion *x, const config_node *keys, const char *key, const char **name) {
    const config_node *given = task_key(keys, "name") ? task_key(keys, "name") : task_key(keys, key);
    if (!given)
        return error_input(x->err, "%s: a task needs a name, under the key 'task'", keys->where);
    if (given->kind != NODE_SCALAR || !*given->text || strlen(given->text) > MAX_NAME_BYTES)
        return error_input(x->err, "%s: %s must be a name of at most %d bytes%s", given->where, key,
                           MAX_NAME_BYTES, given->kind == NODE_LIST ? "; a list of tasks needs 'group'" : "");
    char *safe =
        arena_printf(x->memory, "%s%s", isalnum((unsigned char)*given->text) ? "" : key, given->text);
    for (char *c = safe; c && *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("_-.", *c))
            *c = '_';
    *name = safe;
    return arena_status(x->memory, x->err);
}

static bool same_keys(const config_node *a, const config_node *b) {
    bool same = a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++)
        same = a->entries[i].value == b->entries[i].value;
    return same;
}

static drover_status refuse_twin(expansion *x, const char *name) {
    return error_input(x->err, "%s: '%s' would be scored twice; give one of the two another `name`",
                       x->entry->settings.where, name);
}

static drover_status add_task(expansion *x, const config_node *keys) {
    buffer *tasks = &x->selection->tasks;
    selected_task task = {.keys = keys, .entry = x->entry};
    TRY(result_name(x, keys, "task", &task.name));
    uint32_t index = 0, count = (uint32_t)BUFFER_COUNT(tasks, selected_task);
    const selected_task *all = BUFFER_ITEMS(tasks, selected_task);
    while (index < count && strcmp(all[index].name, task.name) != 0)
        index++;
    if (index == count)
        buffer_append(tasks, &task, sizeof task);
    else if (all[index].entry != x->entry || !same_keys(all[index].keys, keys))
        return refuse_twin(x, task.name);
    buffer_append(&x->members, &index, sizeof index);
    return tasks->failed ? error_memory(x->err) : buffer_status(&x->members, x->err);
}

static drover_status finish_group(expansion *x, selected_group *group, size_t first_member) {
    const uint32_t *members = BUFFER_ITEMS(&x->members, uint32_t);
    size_t end = BUFFER_COUNT(&x->members, uint32_t);
    if (!(group->tasks = ARENA_NEW(x->memory, uint32_t, end - first_member)))
        return error_memory(x->err);
    for (size_t i = first_member; i < end; i++) {
        size_t at = 0;
        while (at < group->task_count && group->tasks[at] != members[i])
            at++;
        group->tasks[at] = members[i];
        group->task_count += at == group->task_count;
    }
    buffer *groups = &x->selection->groups;
    for (size_t i = 0; i < BUFFER_COUNT(groups, selected_group); i++) {
        const selected_group *other = &BUFFER_ITEMS(groups, selected_group)[i];
        if (strcmp(other->name, group->name) != 0)
            continue;
        bool same = other->task_count == group->task_count &&
                    memcmp(other->tasks, group->tasks, group->task_count * sizeof *group->tasks) == 0;
        if (same || !x->parent)
            return same ? DROVER_OK : refuse_twin(x, group->name);
        /* Subgroups often have plain names, such as "stem". */
        if (!(group->name = arena_printf(x->memory, "%s.%s", x->parent, group->name)))
            return error_memory(x->err);
    }
    buffer_append(groups, group, sizeof *group);
    return buffer_status(groups, x->err);
}

static drover_status add_group(expansion *x, const config_node *keys, size_t depth) {
    selected_group group = {.aggregates = task_key(keys, "aggregate_metric_list")};
    TRY(result_name(x, keys, "group", &group.name));
    const config_node *members = task_key(keys, "task");
    if (!task_item_count(members))
        return error_input(x->err, "%s: the group %s has no tasks", keys->where, group.name);
    if (depth == TASK_MAX_NESTING)
        return error_input(x->err, "%s: the group %s holds itself, or groups are nested more than %d deep",
                           keys->where, group.name, TASK_MAX_NESTING);
    const config_node *shared = task_keys_merge(x->memory, NULL, keys, group_keys);
    TRY(arena_status(x->memory, x->err));
    size_t first_member = BUFFER_COUNT(&x->members, uint32_t);
    const char *parent = x->parent;
    x->parent = group.name;
    for (size_t i = 0; i < task_item_count(members); i++)
        TRY(add_member(x, task_item(members, i), shared, depth + 1));
    x->parent = parent;
    return finish_group(x, &group, first_member);
}

static drover_status add_keys(expansion *x, const config_node *keys, const config_node *overrides,
                              size_t depth) {
    if (++x->selection->visits > TASK_MAX_SELECTED)
        return error_input(x->err, "%s: more than %d tasks and groups", x->entry->settings.where,
                           TASK_MAX_SELECTED);
    const config_node *all = task_keys_merge(x->memory, keys, overrides, NULL);
    TRY(arena_status(x->memory, x->err));
    return task_key(all, "group") ? add_group(x, all, depth) : add_task(x, all);
}

/* The places to look for a name, in order; NULL after the last. */
static drover_status place(expansion *x, size_t number, const task_index **index) {
    const config_strings *path = &x->selection->include_path;
    size_t folders = path->count + (x->folder != NULL);
    *index = NULL;
    if (number > folders)
        return DROVER_OK;
    const char *folder = number < path->count ? path->items[number] : number < folders ? x->folder : NULL;
    if (task_catalog_index(x->selection->catalog, folder, index, x->err) != DROVER_OK)
        return error_wrap(x->err, "%s", x->entry->settings.where);
    return DROVER_OK;
}

static drover_status refuse_name(expansion *x, const config_node *name) {
    config_nearest nearest = {.word = name->text};
    const char *unreadable = NULL;
    const task_index *index;
    for (size_t i = 0; place(x, i, &index) == DROVER_OK && index; i++) {
        for (size_t j = 0; j < BUFFER_COUNT(&index->definitions, task_definition); j++) {
            const task_definition *d = &BUFFER_ITEMS(&index->definitions, task_definition)[j];
            if (d->name)
                config_nearest_try(&nearest, d->name);
            unreadable = unreadable ? unreadable : d->unreadable;
        }
    }
    if (text_ends_with(name->text, ".yaml") || text_ends_with(name->text, ".yml"))
        return error_input(x->err, "%s: a task file is written {include: %.200s}", name->where, name->text);
    return error_input(
        x->err, "%s: no task, group or tag is called '%.100s'; the nearest is '%s' (%s%s)", name->where,
        name->text, nearest.best,
        unreadable ? "one file could not be read: "
                   : "drover eval --list shows them all, and include_path adds a folder of task files",
        unreadable ? unreadable : "");
}

/* `*found` stays false if nothing has the name. */
static drover_status add_named(expansion *x, const char *name, const config_node *overrides, size_t depth,
                               bool *found) {
    drover_status status = DROVER_OK;
    for (size_t i = 0; !*found; i++) {
        const task_index *index;
        TRY(place(x, i, &index));
        if (!index)
            break;
        const task_definition *one = task_index_find(index, name);
        buffer matches = {0};
        if (one)
            buffer_append(&matches, (const void *)&one, sizeof(const task_definition *));
        else
            task_index_tagged(index, name, &matches);
        status = buffer_status(&matches, x->err);
        *found = matches.size || matches.failed;
        for (size_t j = 0; status == DROVER_OK && j < BUFFER_COUNT(&matches, const task_definition *); j++)
            status = add_keys(x, BUFFER_ITEMS(&matches, const task_definition *)[j]->keys, overrides, depth);
        buffer_free(&matches);
    }
    return status;
}

/* A name, or a map that either names something and changes its keys, or defines it on the spot. A member's
 * own keys win over its group's. */
static drover_status add_member(expansion *x, const config_node *member, const config_node *overrides,
                                size_t depth) {
    const config_node *name = member, *whole = NULL;
    if (member->kind == NODE_MAP) {
        const config_node *group = task_key(member, "group"), *task = task_key(member, "task");
        const char *output = task_key_text(member, "output_type");
        whole = task_keys_merge(x->memory, overrides, member, NULL);
        overrides = task_keys_merge(x->memory, overrides, member, (const char *[]){"task", "group", NULL});
        TRY(arena_status(x->memory, x->err));
        ((config_node *)whole)->where = member->where;
        name = group ? group : task;
        /* A classifier's task shares nothing with a prompted one of the same name. */
        if (!name || name->kind != NODE_SCALAR || (group && task) ||
            (output && (!strcmp(output, "classify") || !strcmp(output, "regress"))))
            return add_keys(x, whole, NULL, depth);
    } else if (member->kind != NODE_SCALAR) {
        return error_input(x->err, "%s: a group's member must be a name or a map of keys, not %s",
                           member->where, config_node_describe(member));
    }
    bool found = false;
    TRY(add_named(x, name->text, overrides, depth, &found));
    if (found)
        return DROVER_OK;
    bool defines =
        task_key(whole, "output_type") || task_key(whole, "doc_to_text") || task_key(whole, "class");
    return defines ? add_keys(x, whole, NULL, depth) : refuse_name(x, name);
}

static drover_status add_entry(expansion *x) {
    const config_eval_task *entry = x->entry;
    config_node *own = entry->others ? config_node_copy(x->memory, entry->others, 1)
                                     : config_node_new(x->memory, NODE_MAP, entry->settings.where, 1);
    if (!own)
        return error_memory(x->err);
    if (entry->task)
        config_node_add(own,
                        (config_entry){.key = "task", .where = entry->task->where, .value = entry->task});
    if (!entry->include.count)
        return add_member(x, own, NULL, 0);

    const config_node *keys = NULL, *file;
    char folder[PATH_MAX];
    for (size_t i = 0; i < entry->include.count; i++) {
        if (task_catalog_file(x->selection->catalog, entry->include.items[i], &file, x->err) != DROVER_OK)
            return error_wrap(x->err, "%s", entry->settings.where);
        keys = task_keys_merge(x->memory, keys, file, NULL);
        TRY(path_parent(folder, entry->include.items[i], x->err));
        x->folder = arena_strdup(x->memory, folder);
    }
    TRY(arena_status(x->memory, x->err));
    return add_keys(x, keys, own, 0);
}

drover_status task_selection_add(task_selection *selection, const config_eval_task *entry,
                                 drover_error *err) {
    expansion x = {.selection = selection, .memory = selection->catalog->memory, .entry = entry, .err = err};
    drover_status status = add_entry(&x);
    buffer_free(&x.members);
    return status;
}

void task_selection_free(task_selection *selection) {
    buffer_free(&selection->tasks);
    buffer_free(&selection->groups);
}
