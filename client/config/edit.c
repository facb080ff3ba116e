/* Edits by key path, for presets, --set and grids. A list's item is picked by its index, its name or *. */
#include <stdio.h>
#include <string.h>

#include "client/config/loader.h"
#include "common/text.h"

typedef struct {
    config_loader *l;
    const char *path, *where;
    const config_node *value;
    bool merge; /* Maps are merged key by key, as a preset's are. */
} edit;

static drover_status edit_node(const edit *e, const char *rest, const config_node **node);

/* Whether `part` is the whole of the path or its first parts. */
static bool leads(const char *part, const char *path) {
    size_t length = strlen(part);
    return strncmp(part, path, length) == 0 && (path[length] == '.' || !path[length]);
}

static const char *after(const char *path, size_t length) {
    return path + length + (path[length] == '.');
}

/* What is left of the path once it has picked entry `index`; NULL if it does not pick it. */
static const char *pick(const config_node *node, size_t index, const char *path) {
    const config_entry *entry = &node->entries[index];
    if (leads("*", path))
        return after(path, 1);
    if (node->kind == NODE_MAP)
        return leads(entry->key, path) ? after(path, strlen(entry->key)) : NULL;
    char digits[TEXT_NUMBER_BYTES];
    snprintf(digits, sizeof digits, "%zu", index);
    if (leads(digits, path))
        return after(path, strlen(digits));
    const config_entry *name = config_node_find(entry->value, "name");
    bool numbered = strspn(path, "0123456789") == strcspn(path, ".");
    return !numbered && name && leads(name->value->text, path) ? after(path, strlen(name->value->text))
                                                               : NULL;
}

/* The entry that takes the most of the path, since names may hold dots. */
static config_entry *pick_longest(const config_node *node, const char **path) {
    config_entry *best = NULL;
    const char *start = *path;
    for (size_t i = 0; i < node->count; i++) {
        const char *rest = pick(node, i, start);
        if (rest && rest > *path) {
            best = &node->entries[i];
            *path = rest;
        }
    }
    return best;
}

const config_node *config_lookup(const config_node *root, const char *key_path) {
    while (root && *key_path) {
        const config_entry *entry = pick_longest(root, &key_path);
        root = entry ? entry->value : NULL;
    }
    return root;
}

/* A copy that may gain `extra` entries. A lone value is taken as the path of a dataset, its short form. */
static config_node *open_node(const edit *e, const config_node *node, size_t extra) {
    config_node *copy;
    if (node && (node->kind == NODE_MAP || node->kind == NODE_LIST))
        return config_node_copy(e->l->memory, node, extra);
    copy = config_node_new(e->l->memory, NODE_MAP, node ? node->where : e->where, extra + 1);
    if (copy && node && node->kind == NODE_SCALAR)
        config_node_add(copy, (config_entry){.key = "path", .where = node->where, .value = node});
    return copy;
}

static drover_status merge_maps(const edit *e, const config_node **node) {
    config_node *map = open_node(e, *node, e->value->count);
    if (!map)
        return error_memory(e->l->err);
    *node = map;
    for (size_t i = 0; i < e->value->count; i++) {
        const config_entry *from = &e->value->entries[i];
        config_entry *to = config_node_find(map, from->key);
        edit inner = {e->l, e->path, from->where, from->value, true};
        if (to) {
            to->where = from->where;
            TRY(edit_node(&inner, "", &to->value));
        } else {
            config_node_add(map, *from);
        }
    }
    return DROVER_OK;
}

static drover_status edit_entry(const edit *e, const char *rest, config_entry *entry) {
    if (!*rest)
        entry->where = e->where;
    return edit_node(e, rest, &entry->value);
}

static drover_status change_node(const edit *e, const char *rest, const config_node **node) {
    if (!*rest && e->merge && e->value->kind == NODE_MAP && *node && (*node)->kind != NODE_LIST)
        return merge_maps(e, node);
    if (!*rest) {
        *node = e->value;
        return DROVER_OK;
    }
    int done = (int)(rest - e->path) - 1;
    size_t length = strcspn(rest, ".");
    config_node *copy = open_node(e, *node, 1);
    if (!copy)
        return error_memory(e->l->err);
    *node = copy;
    if (leads("*", rest) && done > 0 && copy->count) {
        for (size_t i = 0; i < copy->count; i++)
            TRY(edit_entry(e, after(rest, 1), &copy->entries[i]));
        return DROVER_OK;
    }
    /* The keys of a grid or a space are whole paths. */
    if ((done == 4 && leads("grid", e->path)) || (done == 12 && leads("search.space", e->path))) {
        length = strlen(rest);
        config_entry *entry = config_node_find(copy, rest);
        if (entry)
            return edit_entry(e, "", entry);
    } else {
        const char *below = rest;
        config_entry *entry = pick_longest(copy, &below);
        if (entry)
            return edit_entry(e, below, entry);
        if (copy->kind == NODE_LIST || (done > 0 && strspn(rest, "0123456789*") >= length))
            return error_input(e->l->err, "%s: %.*s has no item '%.*s'; it has %zu, counted from 0", e->where,
                               done, e->path, (int)length, rest, copy->kind == NODE_LIST ? copy->count : 0);
    }
    config_entry added = {.key = arena_copy(e->l->memory, rest, length), .where = e->where};
    TRY(arena_status(e->l->memory, e->l->err));
    TRY(edit_node(e, after(rest, length), &added.value));
    config_node_add(copy, added);
    return DROVER_OK;
}

/* A * puts one value in many places, as an alias does, so the same limit holds. */
static drover_status edit_node(const edit *e, const char *rest, const config_node **node) {
    TRY(change_node(e, rest, node));
    if (*node == e->value)
        return DROVER_OK;
    config_node *copy = (config_node *)*node;
    size_t count = copy->count;
    copy->count = 0;
    copy->weight = 1;
    for (size_t i = 0; i < count; i++)
        config_node_add(copy, copy->entries[i]);
    if (copy->weight > CONFIG_MAX_WEIGHT || count > CONFIG_MAX_ENTRIES ||
        e->l->memory->bytes > CONFIG_MAX_MEMORY)
        return error_input(e->l->err, "%s: the config is too large once this change is applied", e->where);
    return DROVER_OK;
}

static drover_status apply(const edit *e, const config_node **root) {
    size_t parts = 1;
    for (const char *c = e->path; *c; c++)
        parts += *c == '.';
    if (!*e->path || *e->path == '.' || text_ends_with(e->path, ".") || strstr(e->path, "..") ||
        strchr(e->path, '[') || parts > CONFIG_MAX_DEPTH)
        return error_input(e->l->err,
                           "%s: '%.100s' is not a key path, such as progressive_stages.0.training.max_steps",
                           e->where, e->path);
    return edit_node(e, e->path, root);
}

drover_status config_edit(config_loader *l, const char *key_path, const char *where, const config_node *value,
                          const config_node **root) {
    return apply(&(edit){l, key_path, where, value, false}, root);
}

drover_status config_apply_preset(config_loader *l, const char *name, const config_node **root) {
    const config_entry *presets = config_node_find(*root, "presets");
    if (!presets || presets->value->kind != NODE_MAP || !presets->value->count)
        return error_input(l->err, "%s has no presets map, so --preset %.100s chooses nothing", l->path,
                           name);
    const config_entry *preset = config_node_find(presets->value, name);
    if (!preset) {
        config_nearest nearest = {.word = name};
        for (size_t i = 0; i < presets->value->count; i++)
            config_nearest_try(&nearest, presets->value->entries[i].key);
        return error_input(l->err, "%s: there is no preset '%.100s'; the nearest is '%.100s'", presets->where,
                           name, nearest.best);
    }
    if (preset->value->kind != NODE_MAP && preset->value->kind != NODE_NULL)
        return error_input(l->err, "%s: a preset must be a map of keys, not %s", preset->where,
                           config_node_describe(preset->value));
    for (size_t i = 0; i < preset->value->count; i++) {
        const config_entry *entry = &preset->value->entries[i];
        TRY(apply(&(edit){l, entry->key, entry->where, entry->value, true}, root));
    }
    return DROVER_OK;
}

drover_status config_apply_set(config_loader *l, const char *assignment, const config_node **root) {
    const char *equals = strchr(assignment, '=');
    if (!equals)
        return error_input(l->err, "--set %.100s: expected KEY=VALUE", assignment);
    const char *path = arena_copy(l->memory, assignment, (size_t)(equals - assignment));
    const char *where = path ? arena_printf(l->memory, "--set %s", path) : NULL;
    const char *text = arena_strdup(l->memory, equals + 1);
    if (!where || !text)
        return error_memory(l->err);
    if (text_utf8_prefix(assignment, strlen(assignment)) != strlen(assignment))
        return error_input(l->err, "%s: the argument is not UTF-8", where);

    /* What is not YAML may still be a template or a regex. */
    const config_node *parsed;
    drover_status status = config_yaml_read(l->memory, where, true, text, strlen(text), &parsed, l->err);
    if (status == DROVER_ERROR_MEMORY)
        return status;
    bool as_text = status != DROVER_OK || (parsed->kind == NODE_NULL && *text && !strchr("~nN", *text));
    config_node *value =
        as_text ? config_node_scalar(l->memory, text, where) : config_node_copy(l->memory, parsed, 0);
    if (!value)
        return error_memory(l->err);
    value->argument = text;
    value->from_command_line = true;
    return config_edit(l, path, where, value, root);
}
