/* The one description of a config's keys. The parser, the resolved YAML and the JSON Schema all walk it, so a
 * new key is a field and a line in its section's two files, and a row in docs/config.md. All of it is static.
 */
#ifndef DROVER_CLIENT_CONFIG_KEYS_H
#define DROVER_CLIENT_CONFIG_KEYS_H

#include <stddef.h>

#include "client/config/config.h"
#include "client/config/node.h"

/* Each type names the C type of the field that it fills. */
typedef enum {
    KEY_BOOL,    /* bool */
    KEY_COUNT,   /* uint32_t, from `min` to `max` */
    KEY_SEED,    /* uint64_t */
    KEY_NUMBER,  /* double, from `min` to `max` */
    KEY_WORD,    /* an enum: the index of one of `words` */
    KEY_TEXT,    /* const char * */
    KEY_NAME,    /* const char *, safe as a file's name */
    KEY_PATH,    /* const char *, made absolute */
    KEY_MODEL,   /* config_model */
    KEY_VALUE,   /* config_value */
    KEY_MODULES, /* config_modules */
    KEY_NODE,    /* const config_node *: any YAML, for another reader */
    KEY_SECTION, /* the struct of `section` */
    KEY_LIST,    /* CONFIG_LIST of `item`; a lone value is a list of one */
    KEY_MAP,     /* CONFIG_LIST of structs that hold a name and then an `item` */
} config_key_type;

enum {
    KEY_REQUIRED = 1 << 0,
    KEY_OPTIONAL = 1 << 1,   /* A section held by pointer, which is NULL when it is absent. */
    KEY_DISTINCT = 1 << 2,   /* A list in which nothing may repeat. */
    KEY_NOT_EMPTY = 1 << 3,  /* A list, map or text. */
    KEY_NAMED = 1 << 4,      /* A map whose keys are held to the rule of KEY_NAME. */
    KEY_BELOW_MAX = 1 << 5,  /* `max` itself is out of range. */
    KEY_NOT_STORED = 1 << 6, /* A word that pasted PEFT configs hold, and that changes nothing. */
    KEY_LONE = 1 << 7,       /* A list that is written back as a lone value when it has one item. */
    KEY_OTHERS = 1 << 8,   /* A KEY_NODE that is no key: it gets a map of the keys that its section lacks. */
    KEY_MAY_LEND = 1 << 9, /* A top-level section that is let be if it lends anchors and asks for no work. */
    KEY_NO_DEFAULT =
        1 << 10,          /* Absent is not zero (see config_given), so it is written back only if given. */
    KEY_HUB_ID = 1 << 11, /* A path that stays as written where it may be the id of a data set on the hub. */
};

typedef struct config_key config_key;

typedef struct config_section {
    size_t size;                       /* Of a struct whose first field is `where`. */
    const config_key *keys;            /* Up to one without a name. */
    const struct config_section *base; /* Or NULL: a section whose keys come first. */
    const char *shorthand;             /* Or NULL: the key that a lone value stands for. */
} config_section;

struct config_key {
    const char *name;
    size_t offset;
    config_key_type type;
    const char *help;     /* Of a list's item: NULL, or what errors call it, as "a stage". */
    const char *fallback; /* The default as YAML, a list's with commas; NULL leaves the field zero. */
    double min, max;
    const char *const *words; /* Up to NULL. */
    const config_section *section;
    const config_key *item;
    unsigned flags;
    const char *elsewhere;    /* What people may call it here, with spaces between; see also foreign.h. */
    const char *fraction_key; /* The sibling that takes a value between 0 and 1. */
};

typedef CONFIG_LIST(char) config_any_list;

/* Everything but `grid` and `presets`, which are applied to the YAML before it is checked. */
extern const config_key config_root_key;

/* The keys of a section by index, its base's first; NULL past the last. */
const config_key *config_section_key(const config_section *section, size_t index);
/* NULL if the section has no such key. */
const config_key *config_find_key(const config_section *section, const char *name);
/* Whether it has a KEY_OTHERS. */
bool config_takes_others(const config_section *section);
/* See KEY_MAY_LEND: before the section existed, a config could keep its anchors under that name. */
bool config_only_lends(const config_key *key, const config_entry *entry);
/* What errors call an item of the list or map that they call `name`. */
const char *config_item_name(const config_key *key, const char *name, const config_entry *item);
/* The size of the field that `key` fills, and that of one item of a list or map. */
size_t config_key_size(const config_key *key);
size_t config_key_stride(const config_key *key);

#endif
