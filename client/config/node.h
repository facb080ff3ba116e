/* YAML as a tree, with aliases and merge keys already resolved.
 *
 * Nodes live in the caller's arena. An alias shares its anchor's node, so a finished node is never changed:
 * an edit copies the nodes on its path. Scalars stay text until a key's type says how to read them.
 */
#ifndef DROVER_CLIENT_CONFIG_NODE_H
#define DROVER_CLIENT_CONFIG_NODE_H

#include "common/arena.h"
#include "common/json.h"

#define CONFIG_MAX_BYTES ((size_t)1 << 20)
#define CONFIG_MAX_DEPTH 32
#define CONFIG_MAX_ENTRIES 1024  /* In one list or map; also the most anchors. */
#define CONFIG_MAX_WEIGHT 100000 /* Of a document, with each alias expanded. */
#define CONFIG_MAX_VARIANTS 1024
#define CONFIG_MAX_MEMORY ((size_t)256 << 20) /* For all variants together. */

typedef enum { NODE_NULL, NODE_SCALAR, NODE_LIST, NODE_MAP } config_node_kind;

typedef struct config_node config_node;

typedef struct {
    const char *key, *where; /* A list's entries have no key. */
    const config_node *value;
    bool lends_anchor; /* At the top level: another entry uses an anchor within this one. */
} config_entry;

struct config_node {
    config_node_kind kind;
    const char *where;
    const char *text;     /* Of a scalar. */
    const char *argument; /* From --set: the text as typed, which a key of a text type takes as it is. */
    const char *tag;      /* NULL, or a local tag on a scalar: "!function". */
    bool quoted;
    bool from_command_line; /* So a path is relative to the current folder. */
    bool is_path;           /* Set by config_unbind. */
    config_entry *entries;
    size_t count;
    size_t weight; /* One for each node at or below this one, and for each 64 bytes of their text. */
};

config_node *config_node_new(arena *memory, config_node_kind kind, const char *where, size_t capacity);
config_node *config_node_scalar(arena *memory, const char *text, const char *where);
/* A copy with room for `extra` more entries. */
config_node *config_node_copy(arena *memory, const config_node *node, size_t extra);
/* Needs room. */
void config_node_add(config_node *node, config_entry entry);
/* NULL if `node` is NULL, is not a map, or lacks the key. */
config_entry *config_node_find(const config_node *node, const char *key);
/* "a list", "a map" and so on. */
const char *config_node_describe(const config_node *node);

/* The value that PyYAML's safe loader gives, but that 1e-4 is a number. NULL if memory runs out. */
json_t *config_node_to_json(const config_node *node);
/* The first node at or below this one that has a tag, or NULL. */
const config_node *config_node_find_tag(const config_node *node);

/* Reads one document, which a NUL follows. Places are "NAME:LINE" or, from the command line, `name` alone. */
drover_status config_yaml_read(arena *memory, const char *name, bool from_command_line, const char *text,
                               size_t length, const config_node **out, drover_error *err);
/* The same for another tool's file, in which, as in PyYAML, the last of a repeated key counts. */
drover_status config_yaml_read_foreign(arena *memory, const char *name, const char *text, size_t length,
                                       const config_node **out, drover_error *err);
/* Writes a map in block style. A scalar that is `quoted` reads back as text in any YAML library. */
void config_yaml_write(buffer *out, const config_node *root);

#endif
