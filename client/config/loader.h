/* What the steps of loading a config share. In order: read the YAML (node.h), edit it (edit.c, grid.c), bind
 * it to structs by the table of keys (bind.c, scalar.c), then apply the rules between keys (sections/).
 * Everything is allocated in the one arena, which becomes the config_set's.
 */
#ifndef DROVER_CLIENT_CONFIG_LOADER_H
#define DROVER_CLIENT_CONFIG_LOADER_H

#include "client/config/keys.h"
#include "common/table.h"

/* The places of all variants, by their fields' addresses. It alone lies outside the arena. */
typedef struct {
    buffer places; /* Of pointers to config_places. */
    table by_address;
} config_index;

typedef struct {
    arena *memory;
    config_index *index;
    const char *path; /* As the user gave it. */
    const char *dir, *current_dir;
    bool lenient;
    uint32_t trials; /* Not 0 if the "grid" is a search's draws: variant i then takes value i of each key. */
    bool *named_by_value; /* For each key of a grid: whether its values, or their positions, name variants. */
    config *variant;      /* The one being made. */
    drover_error *err;
} config_loader;

/* For config_where and config_given. */
drover_status config_record_place(config_loader *l, const void *field, size_t size, const char *where,
                                  bool given);
/* Logs every unknown key, if there are several. */
drover_status config_check_keys(config_loader *l, const config_node *root);
/* Fills the zeroed `l->variant` from `root`. */
drover_status config_bind(config_loader *l, const config_node *root);
/* Binds a section that the config lacks, as if it were `{}`. */
drover_status config_bind_empty(config_loader *l, const config_key *key, const char *where, void *field);
/* For the types that take one scalar. `name` is the key's, for errors. */
drover_status config_bind_scalar(config_loader *l, const config_key *key, const char *name,
                                 const config_node *node, void *field);
bool config_parse_number(const char *text, double *value);
/* 1, 0, or -1 if it is neither. */
int config_parse_bool(const char *text);

/* Fills the defaults that depend on other keys, and refuses keys that contradict each other. */
drover_status config_apply_rules(config_loader *l);
/* Sets `adapter->json`. */
drover_status config_adapter_to_json(config_loader *l, config_adapter *adapter);

/* The reverse of binding, or NULL if memory fails. */
config_node *config_unbind(arena *memory, const config *variant, bool only_given);

/* Each replaces `*root` with an edited copy. */
drover_status config_apply_preset(config_loader *l, const char *name, const config_node **root);
drover_status config_apply_set(config_loader *l, const char *assignment, const config_node **root);
drover_status config_edit(config_loader *l, const char *key_path, const char *where, const config_node *value,
                          const config_node **root);
/* The first node that a key path leads to, or NULL. */
const config_node *config_lookup(const config_node *root, const char *key_path);

/* A grid or a space without the keys that a preset or --set took out; NULL if none is left. Its values are
 * copies. */
config_node *config_copy_axes(config_loader *l, const config_node *given);
/* `what` is "grid" or "space". */
drover_status config_grid_check_key(config_loader *l, const char *what, const config_entry *axis);
drover_status config_grid_check_axis(config_loader *l, const char *what, const config_entry *axis);
/* `grid` is NULL without one, and then there is one variant. */
drover_status config_grid_count(config_loader *l, const config_node *grid, size_t *count);
/* The value that variant `index` takes for the grid's entry `axis`, as an index into that entry's list. */
size_t config_grid_choice(const config_loader *l, const config_node *grid, size_t axis, size_t index);
/* Edits `*root` into variant `index`, and fills that variant's name and grid values. */
drover_status config_grid_select(config_loader *l, const config_node *grid, size_t index,
                                 const config_node **root);

/* Binds and checks `search` alone, before there are variants. `*search` is NULL without one. */
drover_status config_search_read(config_loader *l, const config_node *root, const config_node *grid,
                                 const config_search **search);
/* The space as a map from each key to its trials' values. */
drover_status config_search_draw(config_loader *l, const config_search *search, config_node **axes);
/* The space, with each value that is drawn in `axes` replaced by its twin in `resolved`. */
const config_node *config_search_resolve(config_loader *l, const config_search *search,
                                         const config_node *axes, const config_node *resolved);

/* Keeps the candidate that is nearest to a mistyped word. Start from {.word = ...}. */
typedef struct {
    const char *word, *best;
    size_t distance;
} config_nearest;

void config_nearest_try(config_nearest *nearest, const char *candidate);

#endif
