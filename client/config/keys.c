#include "client/config/keys.h"

#include <string.h>

static size_t key_count(const config_section *section) {
    size_t count = 0;
    for (; section; section = section->base)
        for (const config_key *key = section->keys; key->name; key++)
            count++;
    return count;
}

const config_key *config_section_key(const config_section *section, size_t index) {
    if (index >= key_count(section))
        return NULL;
    while (index < key_count(section->base))
        section = section->base;
    return &section->keys[index - key_count(section->base)];
}

const config_key *config_find_key(const config_section *section, const char *name) {
    const config_key *key;
    for (size_t i = 0; (key = config_section_key(section, i)); i++)
        if (strcmp(key->name, name) == 0 && !(key->flags & KEY_OTHERS))
            break;
    return key;
}

bool config_takes_others(const config_section *section) {
    const config_key *key;
    for (size_t i = 0; (key = config_section_key(section, i)) && !(key->flags & KEY_OTHERS);)
        i++;
    return key != NULL;
}

bool config_only_lends(const config_key *key, const config_entry *entry) {
    if (!(key->flags & KEY_MAY_LEND) || !entry->lends_anchor)
        return false;
    const config_key *member;
    bool asks_for_work = false;
    for (size_t i = 0; (member = config_section_key(key->section, i)); i++) {
        bool found = config_node_find(entry->value, member->name) != NULL;
        if (member->flags & KEY_REQUIRED && !found)
            return true;
        asks_for_work |= found && member->type != KEY_SEED;
    }
    return !asks_for_work;
}

const char *config_item_name(const config_key *key, const char *name, const config_entry *item) {
    return key->type == KEY_MAP && item->key ? item->key : key->item->help ? key->item->help : name;
}

size_t config_key_size(const config_key *key) {
    switch (key->type) {
    case KEY_BOOL: return sizeof(bool);
    case KEY_COUNT:
    case KEY_WORD: return sizeof(uint32_t);
    case KEY_SEED:
    case KEY_NUMBER: return sizeof(uint64_t);
    case KEY_MODEL: return sizeof(config_model);
    case KEY_VALUE: return sizeof(config_value);
    case KEY_MODULES: return sizeof(config_modules);
    case KEY_SECTION: return key->flags & KEY_OPTIONAL ? sizeof(void *) : key->section->size;
    case KEY_LIST:
    case KEY_MAP: return sizeof(config_any_list);
    default: return sizeof(char *);
    }
}

size_t config_key_stride(const config_key *key) {
    size_t size = config_key_size(key->item), name = sizeof(char *);
    /* A struct that starts with a name is padded to a whole number of pointers. */
    return key->type == KEY_MAP ? name + (size + name - 1) / name * name : size;
}

_Static_assert(sizeof(config_task) == sizeof(uint32_t), "a word is stored as a uint32_t");
_Static_assert(DROVER_PRECISION_INT8 == 3 && DROVER_PRECISION_INT4 == 8, "words follow their enum");
