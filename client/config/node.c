#include "client/config/node.h"

#include <string.h>

config_node *config_node_new(arena *memory, config_node_kind kind, const char *where, size_t capacity) {
    config_node *node = ARENA_NEW(memory, config_node, 1);
    config_entry *entries = ARENA_NEW(memory, config_entry, capacity);
    if (!node || !entries)
        return NULL;
    *node = (config_node){.kind = kind, .where = where, .text = "", .entries = entries, .weight = 1};
    return node;
}

config_node *config_node_scalar(arena *memory, const char *text, const char *where) {
    config_node *node = text ? config_node_new(memory, NODE_SCALAR, where, 0) : NULL;
    if (node) {
        node->text = text;
        node->weight += strlen(text) / 64;
    }
    return node;
}

config_node *config_node_copy(arena *memory, const config_node *node, size_t extra) {
    config_node *copy = config_node_new(memory, node->kind, node->where, node->count + extra);
    if (!copy)
        return NULL;
    config_entry *entries = copy->entries;
    *copy = *node;
    copy->entries = memcpy(entries, node->entries, node->count * sizeof *entries);
    return copy;
}

void config_node_add(config_node *node, config_entry entry) {
    node->entries[node->count++] = entry;
    node->weight += (entry.value ? entry.value->weight : 0) + (entry.key ? strlen(entry.key) / 64 : 0);
}

config_entry *config_node_find(const config_node *node, const char *key) {
    for (size_t i = 0; node && node->kind == NODE_MAP && i < node->count; i++)
        if (strcmp(node->entries[i].key, key) == 0)
            return &node->entries[i];
    return NULL;
}

const char *config_node_describe(const config_node *node) {
    static const char *const names[] = {"nothing", "a single value", "a list", "a map"};
    return names[node->kind];
}

const config_node *config_node_find_tag(const config_node *node) {
    const config_node *found = node->tag ? node : NULL;
    for (size_t i = 0; !found && i < node->count; i++)
        found = config_node_find_tag(node->entries[i].value);
    return found;
}
