#include "client/config/config.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/config/loader.h"
#include "client/data/encoding.h"
#include "common/file.h"
#include "common/text.h"

struct config_memory {
    arena all;
    config_index index;
};

static drover_status to_yaml(config_loader *l, const config_node *root, const char **text) {
    buffer out = {0};
    if (root)
        config_yaml_write(&out, root);
    *text = root && !out.failed ? arena_strdup(l->memory, buffer_text(&out)) : NULL;
    buffer_free(&out);
    return *text ? DROVER_OK : error_memory(l->err);
}

static drover_status find_folders(config_loader *l) {
    char parent[PATH_MAX], real[PATH_MAX];
    if (!getcwd(real, sizeof real))
        return error_errno(l->err, "cannot find the current folder");
    l->current_dir = arena_strdup(l->memory, real);
    TRY(path_parent(parent, l->path, l->err));
    if (!realpath(parent, real))
        return error_errno(l->err, "cannot find the folder of %s", l->path);
    l->dir = arena_strdup(l->memory, real);
    return arena_status(l->memory, l->err);
}

static drover_status read_tree(config_loader *l, const char *text, size_t length,
                               const config_options *options, const config_node **root) {
    buffer utf8 = {0};
    drover_status status = encoding_convert_all(l->path, text, length, &utf8, l->err);
    if (status == DROVER_OK)
        status = config_yaml_read(l->memory, l->path, false, buffer_text(&utf8), utf8.size, root, l->err);
    buffer_free(&utf8);
    TRY(status);
    if ((*root)->kind == NODE_NULL)
        return error_input(l->err, "%s:1: the config is empty (drover init writes a starter config)",
                           l->path);
    if ((*root)->kind != NODE_MAP)
        return error_input(l->err, "%s: a config must be a map of keys, not %s", (*root)->where,
                           config_node_describe(*root));
    const config_node *tagged = config_node_find_tag(*root);
    if (tagged)
        return error_input(l->err, "%s: the tag %.100s is not supported", tagged->where, tagged->tag);
    if (options->preset)
        TRY(config_apply_preset(l, options->preset, root));
    for (size_t i = 0; i < options->set_count; i++)
        TRY(config_apply_set(l, options->sets[i], root));
    return DROVER_OK;
}

static drover_status find_grid(config_loader *l, const config_node *root, config_node **grid) {
    const config_entry *entry = config_node_find(root, "grid");
    *grid = NULL;
    if (!entry || entry->value->kind == NODE_NULL)
        return DROVER_OK;
    const config_node *given = entry->value;
    if (given->kind != NODE_MAP)
        return error_input(l->err, "%s: grid must be a map from key paths to lists of values", entry->where);
    *grid = config_copy_axes(l, given);
    return arena_status(l->memory, l->err);
}

/* A grid's resolved YAML holds only what was given, since a default may depend on a key that the grid
 * varies. Its values are as written, so that variants keep their names, but for paths. */
static drover_status resolve_grid(config_loader *l, config_node *grid, size_t index, config_node **top) {
    config_node *given = config_unbind(l->memory, l->variant, true);
    if (!given)
        return error_memory(l->err);
    for (size_t axis = 0; axis < grid->count; axis++) {
        const config_node *bound = config_lookup(given, grid->entries[axis].key);
        if (bound && (bound->is_path || bound->kind != NODE_SCALAR))
            grid->entries[axis].value->entries[config_grid_choice(l, grid, axis, index)].value = bound;
    }
    if (index == 0)
        *top = given;
    return DROVER_OK;
}

/* The first variant's share of warmup_steps was bound as its warmup_ratio, which the others must not get. */
static drover_status drop_bound_shares(config_loader *l, const config_node *grid, const config_node **root) {
    for (const config_entry *axis = grid->entries; axis < grid->entries + grid->count; axis++) {
        double share;
        if (!text_ends_with(axis->key, ".warmup_steps") ||
            !config_parse_number(axis->value->entries[0].value->text, &share) || share <= 0 || share >= 1)
            continue;
        const char *key =
            arena_printf(l->memory, "%.*sratio", (int)(strlen(axis->key) - strlen("steps")), axis->key);
        const config_node *none = config_node_new(l->memory, NODE_NULL, "", 0);
        TRY(arena_status(l->memory, l->err));
        TRY(config_edit(l, key, "", none, root));
    }
    return DROVER_OK;
}

static drover_status finish_top(config_loader *l, const config *first, const config_search *search,
                                const config_node *grid, const config_node *resolved, config_node *top,
                                const char **text) {
    config_node *name = config_node_scalar(l->memory, first->experiment.name, "");
    config_node *output = config_node_scalar(l->memory, first->experiment.output_dir, "");
    if (!name || !output)
        return error_memory(l->err);
    name->quoted = output->quoted = true;
    const config_node *root = top;
    TRY(config_edit(l, "experiment.name", "", name, &root));
    TRY(config_edit(l, "experiment.output_dir", "", output, &root));
    TRY(drop_bound_shares(l, resolved, &root));
    const config_node *axes = l->trials ? config_search_resolve(l, search, grid, resolved) : resolved;
    TRY(arena_status(l->memory, l->err));
    TRY(config_edit(l, l->trials ? "search.space" : "grid", "", axes, &root));
    return to_yaml(l, root, text);
}

/* A variant's own config has no part in the search that made it. */
static const config_node *unbind_alone(config_loader *l) {
    const config_search *search = l->variant->search;
    l->variant->search = NULL;
    const config_node *root = config_unbind(l->memory, l->variant, false);
    l->variant->search = search;
    return root;
}

static drover_status load(config_loader *l, const char *text, size_t length, const config_options *options,
                          config_set *out) {
    const config_node *root;
    const config_search *search;
    config_node *grid, *top = NULL;
    TRY(find_folders(l));
    TRY(read_tree(l, text, length, options, &root));
    TRY(find_grid(l, root, &grid));
    TRY(config_search_read(l, root, grid, &search));
    l->trials = search ? search->trials : 0;
    if (l->trials)
        TRY(config_search_draw(l, search, &grid));
    config_node *resolved_grid = grid ? config_copy_axes(l, grid) : NULL;
    TRY(config_grid_count(l, grid, &out->count));
    config *variants = ARENA_NEW(l->memory, config, out->count);
    if (l->memory->failed)
        return error_memory(l->err);
    out->variants = variants;
    for (size_t i = 0; i < out->count; i++) {
        const config_node *tree = root;
        l->variant = &variants[i];
        l->variant->dir = l->dir;
        if (grid)
            TRY(config_grid_select(l, grid, i, &tree));
        TRY(config_bind(l, tree));
        if (resolved_grid)
            TRY(resolve_grid(l, resolved_grid, i, &top));
        TRY(config_apply_rules(l));
        TRY(to_yaml(l, unbind_alone(l), &l->variant->resolved_yaml));
        if (l->memory->bytes > CONFIG_MAX_MEMORY)
            return error_input(l->err, "%s: the grid's variants are too large together", l->path);
    }
    out->resolved_yaml = variants[0].resolved_yaml;
    return top ? finish_top(l, variants, search, grid, resolved_grid, top, &out->resolved_yaml) : DROVER_OK;
}

drover_status config_parse(const char *path, const char *text, size_t length, const config_options *options,
                           config_set *out, drover_error *err) {
    static const config_options none;
    *out = (config_set){0};
    if (length > CONFIG_MAX_BYTES)
        return error_input(err, "%s: a config may be at most 1 MiB", path);
    if (!(out->memory = calloc(1, sizeof *out->memory)))
        return error_memory(err);
    options = options ? options : &none;
    config_loader l = {
        .memory = &out->memory->all, .index = &out->memory->index, .lenient = options->lenient, .err = err};
    l.path = arena_strdup(l.memory, path);
    drover_status status = l.path ? load(&l, text, length, options, out) : error_memory(err);
    if (status != DROVER_OK)
        config_free(out);
    return status;
}

drover_status config_load(const char *path, const config_options *options, config_set *out,
                          drover_error *err) {
    buffer text = {0};
    *out = (config_set){0};
    drover_status status = file_read(path, CONFIG_MAX_BYTES, &text, err);
    if (status == DROVER_OK)
        status = config_parse(path, buffer_text(&text), text.size, options, out, err);
    buffer_free(&text);
    return status;
}

void config_free(config_set *set) {
    if (set->memory) {
        arena_free(&set->memory->all);
        buffer_free(&set->memory->index.places);
        table_free(&set->memory->index.by_address);
    }
    free(set->memory);
    *set = (config_set){0};
}

int config_find_stage(const config *variant, const char *name) {
    for (size_t i = 0; i < variant->stages.count; i++)
        if (strcmp(variant->stages.items[i].name, name) == 0)
            return (int)i;
    return -1;
}
