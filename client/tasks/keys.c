#include "client/tasks/keys.h"

#include <string.h>

const config_node *task_key(const config_node *map, const char *key) {
    const config_entry *entry = config_node_find(map, key);
    return entry && entry->value->kind != NODE_NULL ? entry->value : NULL;
}

const char *task_key_text(const config_node *map, const char *key) {
    const config_node *value = task_key(map, key);
    return value && value->kind == NODE_SCALAR ? value->text : NULL;
}

size_t task_item_count(const config_node *node) {
    return node && node->kind == NODE_LIST ? node->count : node != NULL;
}

const config_node *task_item(const config_node *node, size_t index) {
    return node->kind == NODE_LIST ? node->entries[index].value : node;
}

config_node *task_keys_merge(arena *memory, const config_node *under, const config_node *over,
                             const char *const *except) {
    size_t more = over ? over->count : 0;
    config_node *all = under ? config_node_copy(memory, under, more)
                             : config_node_new(memory, NODE_MAP, over ? over->where : "", more);
    for (size_t i = 0; all && i < more; i++) {
        const char *const *left_out = except;
        while (left_out && *left_out && strcmp(*left_out, over->entries[i].key) != 0)
            left_out++;
        if (left_out && *left_out)
            continue;
        config_entry *old = config_node_find(all, over->entries[i].key);
        if (old)
            *old = over->entries[i];
        else
            config_node_add(all, over->entries[i]);
    }
    return all;
}

drover_status task_keys_refuse_python(const config_node *map, drover_error *err) {
    for (size_t i = 0; i < map->count; i++) {
        const config_node *tagged = config_node_find_tag(map->entries[i].value);
        if (tagged)
            return error_input(err, "%s: %.100s needs Python (%.40s %.200s), which Drover does not run",
                               tagged->where, map->entries[i].key, tagged->tag, tagged->text);
    }
    return DROVER_OK;
}

static drover_status read_scalar(arena *memory, const config_key *key, const config_node *node, void *field,
                                 drover_error *err) {
    if (node->kind != NODE_SCALAR)
        return error_input(err, "%s: %s must be a single value, not %s", node->where, key->name,
                           config_node_describe(node));
    return config_bind_scalar(&(config_loader){.memory = memory, .err = err}, key, key->name, node, field);
}

static drover_status read_value(arena *memory, const config_key *key, const config_node *node, void *field,
                                drover_error *err) {
    if (key->type == KEY_NODE) {
        *(const config_node **)field = node;
        return DROVER_OK;
    }
    if (key->type != KEY_LIST)
        return read_scalar(memory, key, node, field, err);
    config_strings *list = field;
    list->count = task_item_count(node);
    list->items = ARENA_NEW(memory, const char *, list->count);
    TRY(arena_status(memory, err));
    config_key item = {.name = key->name, .type = KEY_TEXT};
    for (size_t i = 0; i < list->count; i++)
        TRY(read_scalar(memory, &item, task_item(node, i), (void *)&list->items[i], err));
    return DROVER_OK;
}

static drover_status refuse_key(const config_entry *entry, const char *what, const config_key *keys,
                                drover_error *err) {
    config_nearest nearest = {.word = entry->key};
    for (const config_key *key = keys; key->name; key++)
        config_nearest_try(&nearest, key->name);
    if (nearest.best && nearest.distance <= 2)
        return error_input(err, "%s: the key '%.100s' of %s is not supported; the nearest known key is '%s'",
                           entry->where, entry->key, what, nearest.best);
    return error_input(err, "%s: the key '%.100s' of %s is not supported", entry->where, entry->key, what);
}

drover_status task_keys_read(arena *memory, const config_node *map, const char *what, const config_key *keys,
                             void *object, drover_error *err) {
    if (map && map->kind != NODE_MAP)
        return error_input(err, "%s: %s must be a map of keys, not %s", map->where, what,
                           config_node_describe(map));
    for (size_t i = 0; map && i < map->count; i++) {
        const config_entry *entry = &map->entries[i];
        const config_key *key = keys;
        while (key->name && strcmp(key->name, entry->key) != 0)
            key++;
        if (entry->value->kind == NODE_NULL || key->flags & KEY_NOT_STORED)
            continue;
        if (!key->name)
            return refuse_key(entry, what, keys, err);
        TRY(read_value(memory, key, entry->value, (char *)object + key->offset, err));
    }
    const config_key *key = keys;
    for (; map && key->name; key++)
        if (key->flags & KEY_REQUIRED && !task_key(map, key->name))
            return error_input(err, "%s: %s needs the key '%s'", map->where, what, key->name);
    return DROVER_OK;
}
