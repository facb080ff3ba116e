/* Turns the structs back into a tree, for the resolved YAML. A NULL node is a value that is left out, or a
 * failure that the arena remembers. */
#include <inttypes.h>
#include <string.h>

#include "client/config/loader.h"
#include "common/text.h"

typedef struct {
    arena *memory;
    const config *variant;
    bool only_given;
} unbinder;

static config_node *unbind(const unbinder *u, const config_key *key, const void *field);

static config_node *scalar(const unbinder *u, const char *text, bool quoted) {
    config_node *node = config_node_scalar(u->memory, text, "");
    if (node)
        node->quoted = quoted;
    return node;
}

static config_node *path(const unbinder *u, const char *text) {
    config_node *node = scalar(u, text, true);
    if (node)
        node->is_path = true;
    return node;
}

/* YAML 1.1 libraries read 1e-05 as text, and 1.0e-05 as a number. */
static config_node *number(const unbinder *u, double value) {
    char text[TEXT_NUMBER_BYTES];
    int mantissa = (int)strcspn(text_from_double(value, text), "e");
    const char *point = text[mantissa] && !strchr(text, '.') ? ".0" : "";
    return scalar(u, arena_printf(u->memory, "%.*s%s%s", mantissa, text, point, text + mantissa), false);
}

/* A stage that takes its adapter from elsewhere, or has none, may not have an adapter_config. */
static bool is_borrowed_adapter(const config_key *key, const void *object) {
    const config_stage *stage = object;
    return strcmp(key->name, "adapter_config") == 0 &&
           (stage->init_adapter.name || stage->mode == CONFIG_MODE_CONTINUE ||
            stage->finetuning_type == CONFIG_FINETUNING_FULL);
}

static config_node *unbind_section(const unbinder *u, const config_section *section, const char *object) {
    size_t count = 0;
    while (config_section_key(section, count))
        count++;
    config_node *map = object ? config_node_new(u->memory, NODE_MAP, "", count) : NULL;
    for (size_t i = 0; map && i < count; i++) {
        const config_key *key = config_section_key(section, i);
        const void *field = object + key->offset;
        if (key->flags & KEY_NOT_STORED ||
            (u->only_given || key->flags & KEY_NO_DEFAULT ? !config_given(u->variant, field)
                                                          : is_borrowed_adapter(key, object)))
            continue;
        const config_node *value = unbind(u, key, field);
        if (value && !(key->flags & KEY_OTHERS))
            config_node_add(map, (config_entry){.key = key->name, .value = value});
        else if (value && (map = config_node_copy(u->memory, map, value->count + count)))
            for (size_t j = 0; j < value->count; j++)
                config_node_add(map, value->entries[j]);
    }
    return map;
}

static config_node *unbind_items(const unbinder *u, const config_key *key, const void *field) {
    config_any_list list;
    memcpy(&list, field, sizeof list);
    if (list.count == 1 && key->flags & KEY_LONE)
        return unbind(u, key->item, list.items);
    bool named = key->type == KEY_MAP;
    config_node *node =
        list.count ? config_node_new(u->memory, named ? NODE_MAP : NODE_LIST, "", list.count) : NULL;
    for (size_t i = 0; node && i < list.count; i++) {
        const char *item = list.items + i * config_key_stride(key);
        config_entry entry = {.value = unbind(u, key->item, named ? item + sizeof(char *) : item)};
        if (named)
            memcpy((void *)&entry.key, item, sizeof entry.key);
        config_node_add(node, entry);
    }
    return node;
}

static config_node *unbind_modules(const unbinder *u, const config_modules *modules) {
    static const config_key text = {.type = KEY_TEXT}, names = {.type = KEY_LIST, .item = &text};
    return modules->pattern ? scalar(u, modules->pattern, true) : unbind_items(u, &names, &modules->names);
}

static config_node *unbind(const unbinder *u, const config_key *key, const void *field) {
    const uint32_t *count = field;
    const config_value *value = field;
    switch (key->type) {
    case KEY_BOOL: return scalar(u, *(const bool *)field ? "true" : "false", false);
    case KEY_COUNT:
        return *count < key->min ? NULL : scalar(u, arena_printf(u->memory, "%" PRIu32, *count), false);
    case KEY_SEED: return scalar(u, arena_printf(u->memory, "%" PRIu64, *(const uint64_t *)field), false);
    case KEY_NUMBER: return number(u, *(const double *)field);
    case KEY_WORD: return scalar(u, key->words[*count], false);
    case KEY_PATH: return path(u, *(const char *const *)field);
    case KEY_MODEL: return path(u, ((const config_model *)field)->source);
    case KEY_VALUE: return scalar(u, value->text, value->json[0] == '"');
    case KEY_NODE: return *(config_node *const *)field;
    case KEY_MODULES: return unbind_modules(u, field);
    case KEY_SECTION:
        return unbind_section(u, key->section,
                              key->flags & KEY_OPTIONAL ? *(const void *const *)field : field);
    case KEY_LIST:
    case KEY_MAP: return unbind_items(u, key, field);
    default: return scalar(u, *(const char *const *)field, true);
    }
}

config_node *config_unbind(arena *memory, const config *variant, bool only_given) {
    unbinder u = {memory, variant, only_given};
    config_node *root = unbind(&u, &config_root_key, variant);
    return memory->failed ? NULL : root;
}
