/* Reads the maps of a task file into structs, by tables like those of a config's sections. */
#ifndef DROVER_CLIENT_TASKS_KEYS_H
#define DROVER_CLIENT_TASKS_KEYS_H

#include "client/config/sections/section.h"

/* clang-format off */
#define TASK_KEY(field, kind) .name = #field, .offset = offsetof(OWNER, field), .type = (kind)
/* A key that changes no score in lm-evaluation-harness. */
#define INERT_KEY(key) {.name = (key), .flags = KEY_NOT_STORED}
/* clang-format on */

/* `keys` end with {0}. They are scalars, KEY_NODE, or KEY_LIST for a config_strings. A field keeps its value
 * if its key is absent or null, and `map` may be NULL. Any other key is refused by name, as one of `what`. */
drover_status task_keys_read(arena *memory, const config_node *map, const char *what, const config_key *keys,
                             void *object, drover_error *err);

/* NULL if the key is absent or null. */
const config_node *task_key(const config_node *map, const char *key);
/* NULL unless the key's value is a scalar. */
const char *task_key_text(const config_node *map, const char *key);

/* The items of a list. Any other value is a list of one, and NULL of none. */
size_t task_item_count(const config_node *node);
const config_node *task_item(const config_node *node, size_t index);

/* `under` with the keys of `over`, less those in `except`, which ends with NULL. Any of the three may be
 * NULL. Returns NULL if memory runs out. */
config_node *task_keys_merge(arena *memory, const config_node *under, const config_node *over,
                             const char *const *except);

/* Refuses a `!function` at any depth, by the key that holds it. */
drover_status task_keys_refuse_python(const config_node *map, drover_error *err);

#endif
