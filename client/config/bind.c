/* Walks the YAML tree and the table of keys together, filling the structs. */
#include <string.h>

#include "client/config/loader.h"

static drover_status bind(config_loader *l, const config_key *key, const char *name, const config_node *node,
                          void *field);

drover_status config_bind_empty(config_loader *l, const config_key *key, const char *where, void *field) {
    config_node *node = config_node_new(l->memory, NODE_MAP, where, 0);
    return node ? bind(l, key, key->name, node, field) : error_memory(l->err);
}

static drover_status bind_default(config_loader *l, const config_key *key, const char *where, void *field) {
    if (!key->fallback)
        return key->type != KEY_SECTION || key->flags & KEY_OPTIONAL
                   ? DROVER_OK
                   : config_bind_empty(l, key, where, field);
    config_node *node = config_node_scalar(l->memory, key->fallback, where);
    return node ? bind(l, key, key->name, node, field) : error_memory(l->err);
}

static const config_entry *find_given(const config_node *node, const char *key) {
    const config_entry *entry = config_node_find(node, key);
    return entry && entry->value->kind != NODE_NULL ? entry : NULL;
}

static drover_status bind_others(config_loader *l, const config_section *section, const config_node *node,
                                 const config_node **field) {
    config_node *others = config_node_new(l->memory, NODE_MAP, node->where, node->count);
    for (size_t i = 0; others && i < node->count; i++)
        if (!config_find_key(section, node->entries[i].key))
            config_node_add(others, node->entries[i]);
    *field = others;
    return config_record_place(l, (const void *)field, sizeof *field, node->where, true);
}

static drover_status bind_member(config_loader *l, const config_section *section, const config_key *key,
                                 const char *name, const config_node *node, char *object) {
    const config_entry *entry = find_given(node, key->name);
    double share;
    uint32_t unused;
    if (key->flags & KEY_OTHERS)
        return bind_others(l, section, node, (const config_node **)(void *)(object + key->offset));
    /* Trainer spells an absent max_steps as -1. */
    if (entry && (config_only_lends(key, entry) ||
                  (!strcmp(key->name, "max_steps") && !strcmp(entry->value->text, "-1"))))
        entry = NULL;
    if (key->flags & KEY_NOT_STORED)
        return entry ? bind(l, key, key->name, entry->value, &unused) : DROVER_OK;
    if (entry && key->fraction_key && config_parse_number(entry->value->text, &share) && share > 0 &&
        share < 1) {
        const config_entry *other = find_given(node, key->fraction_key);
        if (other && config_parse_number(other->value->text, &share) && share > 0)
            return error_input(l->err, "%s: give %s or %s, not both", entry->where, key->name,
                               key->fraction_key);
        key = config_find_key(section, key->fraction_key);
    }

    void *field = object + key->offset;
    if (!entry && key->flags & KEY_REQUIRED)
        return error_input(l->err, "%s: %s needs the key '%s'", node->where, name, key->name);
    TRY(config_record_place(l, field, config_key_size(key), entry ? entry->where : node->where,
                            entry != NULL));
    return entry ? bind(l, key, key->name, entry->value, field) : bind_default(l, key, node->where, field);
}

static drover_status bind_section(config_loader *l, const config_key *key, const char *name,
                                  const config_node *node, void *field) {
    const config_section *section = key->section;
    if (node->kind == NODE_SCALAR && section->shorthand) {
        config_node *map = config_node_new(l->memory, NODE_MAP, node->where, 1);
        if (!map)
            return error_memory(l->err);
        config_node_add(map, (config_entry){.key = section->shorthand, .where = node->where, .value = node});
        node = map;
    }
    if (node->kind != NODE_MAP)
        return error_input(l->err, "%s: %s must be a map of keys, not %s", node->where, name,
                           config_node_describe(node));

    char *object = field;
    if (key->flags & KEY_OPTIONAL && !(object = *(void **)field = arena_alloc(l->memory, section->size)))
        return error_memory(l->err);
    memcpy(object, &node->where, sizeof node->where);
    const config_key *member;
    for (size_t i = 0; (member = config_section_key(section, i)); i++)
        TRY(bind_member(l, section, member, name, node, object));
    return DROVER_OK;
}

/* A lone value as a list. Commas separate words and counts, in which they cannot mean anything else. */
static const config_node *as_list(config_loader *l, const config_key *item, const config_node *node) {
    bool split =
        node->kind == NODE_SCALAR && (item->type == KEY_WORD || (item->type == KEY_COUNT && node->argument));
    config_node *list =
        config_node_new(l->memory, NODE_LIST, node->where, split ? strlen(node->text) + 1 : 1);
    if (list && !split)
        config_node_add(list, (config_entry){.where = node->where, .value = node});
    for (const char *at = node->text; list && split && *(at += strspn(at, ", "));) {
        size_t length = strcspn(at, ", ");
        config_node *word = config_node_scalar(l->memory, arena_copy(l->memory, at, length), node->where);
        if (!word)
            return NULL;
        config_node_add(list, (config_entry){.where = node->where, .value = word});
        at += length;
    }
    return list;
}

static bool same_item(const config_key *item, const void *a, const void *b) {
    if (item->type == KEY_COUNT || item->type == KEY_WORD)
        return *(const uint32_t *)a == *(const uint32_t *)b;
    return strcmp(*(const char *const *)a, *(const char *const *)b) == 0;
}

static drover_status bind_item(config_loader *l, const config_key *key, const char *name,
                               const config_entry *entry, char *item) {
    TRY(config_record_place(l, item, config_key_stride(key), entry->where, true));
    if (key->type == KEY_MAP) {
        config_key name_key = {.type = key->flags & KEY_NAMED ? KEY_NAME : KEY_TEXT, .flags = KEY_NOT_EMPTY};
        config_node name_node = {.kind = NODE_SCALAR, .where = entry->where, .text = entry->key};
        TRY(config_bind_scalar(l, &name_key, "a key", &name_node, item));
        item += sizeof(char *);
    }
    return bind(l, key->item, config_item_name(key, name, entry), entry->value, item);
}

static drover_status bind_items(config_loader *l, const config_key *key, const char *name,
                                const config_node *node, void *field) {
    if (key->type == KEY_LIST && node->kind == NODE_SCALAR && !(node = as_list(l, key->item, node)))
        return error_memory(l->err);
    if (node->kind != (key->type == KEY_LIST ? NODE_LIST : NODE_MAP))
        return error_input(l->err, "%s: %s must be %s, not %s", node->where, name,
                           key->type == KEY_LIST ? "a list (each item after '- ')"
                                                 : "a map of names to values",
                           config_node_describe(node));
    size_t stride = config_key_stride(key);
    config_any_list list = {.items = arena_array(l->memory, node->count, stride)};
    if (!list.items)
        return error_memory(l->err);
    for (size_t i = 0; i < node->count; i++) {
        const config_entry *entry = &node->entries[i];
        if (key->type == KEY_MAP && entry->value->kind == NODE_NULL)
            continue; /* So that a preset or --set can take an entry out. */
        char *item = list.items + list.count * stride;
        TRY(bind_item(l, key, name, entry, item));
        for (size_t j = 0; key->flags & KEY_DISTINCT && j < list.count; j++)
            if (same_item(key->item, list.items + j * stride, item))
                return error_input(l->err, "%s: %s holds '%.100s' twice", entry->where, name,
                                   entry->value->text);
        list.count++;
    }
    if (!list.count && key->flags & KEY_NOT_EMPTY)
        return error_input(l->err, "%s: %s is empty", node->where, name);
    memcpy(field, &list, sizeof list);
    return DROVER_OK;
}

static drover_status bind_modules(config_loader *l, const char *name, const config_node *node,
                                  config_modules *modules) {
    static const config_key text = {.type = KEY_TEXT, .flags = KEY_NOT_EMPTY};
    static const config_key names = {.type = KEY_LIST, .item = &text, .flags = KEY_NOT_EMPTY};
    if (node->kind == NODE_SCALAR)
        return bind(l, &text, name, node, (void *)&modules->pattern);
    return bind_items(l, &names, name, node, &modules->names);
}

static drover_status bind(config_loader *l, const config_key *key, const char *name, const config_node *node,
                          void *field) {
    switch (key->type) {
    case KEY_SECTION: return bind_section(l, key, name, node, field);
    case KEY_LIST:
    case KEY_MAP: return bind_items(l, key, name, node, field);
    case KEY_NODE: *(const config_node **)field = node; return DROVER_OK;
    case KEY_MODULES: return bind_modules(l, name, node, field);
    default: break;
    }
    if (node->argument && !node->quoted && (key->type == KEY_TEXT || key->type == KEY_PATH)) {
        config_node typed = *node;
        typed.text = node->argument;
        return config_bind_scalar(l, key, name, &typed, field);
    }
    if (node->kind != NODE_SCALAR)
        return error_input(
            l->err, "%s: %s must be a single value, not %s%s", node->where, name, config_node_describe(node),
            key->type == KEY_TEXT && node->kind != NODE_NULL ? "; put text that starts with { or [ in quotes"
            : node->kind == NODE_LIST                        ? "; to try several, use grid"
                                                             : "");
    return config_bind_scalar(l, key, name, node, field);
}

drover_status config_bind(config_loader *l, const config_node *root) {
    TRY(config_check_keys(l, root));
    return bind_section(l, &config_root_key, "the config", root, l->variant);
}
