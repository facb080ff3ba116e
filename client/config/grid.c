/* A grid's variants: one for each combination of its values, the last key changing fastest. A
 * search's trials are made the same way, from one value of each key. */
#include <ctype.h>
#include <string.h>

#include "client/config/loader.h"
#include "common/file.h"
#include "common/text.h"

#define MAX_LABEL_BYTES 40
#define MAX_VARIANT_BYTES 200

config_node *config_copy_axes(config_loader *l, const config_node *given) {
    config_node *kept = config_node_new(l->memory, NODE_MAP, given->where, given->count);
    for (size_t i = 0; kept && i < given->count; i++) {
        config_entry axis = given->entries[i];
        if (axis.value->kind != NODE_NULL && (axis.value = config_node_copy(l->memory, axis.value, 0)))
            config_node_add(kept, axis);
    }
    return kept && kept->count ? kept : NULL;
}

drover_status config_grid_check_key(config_loader *l, const char *what, const config_entry *axis) {
    if (!strcmp(axis->key, "experiment") || !strcmp(axis->key, "experiment.output_dir") ||
        !strcmp(axis->key, "experiment.name") || !strcmp(axis->key, "experiment.tensor_parallel") ||
        text_starts_with(axis->key, "grid") || text_starts_with(axis->key, "search") ||
        text_starts_with(axis->key, "presets") || text_starts_with(axis->key, "x-"))
        return error_input(l->err, "%s: a %s cannot vary %.200s", axis->where, what, axis->key);
    return DROVER_OK;
}

drover_status config_grid_check_axis(config_loader *l, const char *what, const config_entry *axis) {
    const config_node *values = axis->value;
    if (values->kind != NODE_LIST || !values->count)
        return error_input(l->err, "%s: the %s's %.200s must be a list of values, such as [4, 16]",
                           axis->where, what, axis->key);
    TRY(config_grid_check_key(l, what, axis));
    for (size_t i = 0; i < values->count; i++) {
        const config_node *value = values->entries[i].value;
        for (size_t j = 0; value->kind == NODE_SCALAR && j < i; j++)
            if (strcmp(value->text, values->entries[j].value->text) == 0)
                return error_input(l->err, "%s: the %s's %.200s holds '%.100s' twice",
                                   values->entries[i].where, what, axis->key, value->text);
    }
    return DROVER_OK;
}

drover_status config_grid_count(config_loader *l, const config_node *grid, size_t *count) {
    *count = l->trials ? l->trials : 1;
    for (size_t i = 0; grid && !l->trials && i < grid->count; i++) {
        TRY(config_grid_check_axis(l, "grid", &grid->entries[i]));
        *count *= grid->entries[i].value->count;
        if (*count > CONFIG_MAX_VARIANTS)
            return error_input(l->err, "%s: the grid has more than %d variants", grid->entries[i].where,
                               CONFIG_MAX_VARIANTS);
    }
    return DROVER_OK;
}

size_t config_grid_choice(const config_loader *l, const config_node *grid, size_t axis, size_t index) {
    for (size_t i = grid->count - 1; i > axis && !l->trials; i--)
        index /= grid->entries[i].value->count;
    return index % grid->entries[axis].value->count;
}

static char safe_char(char c) {
    return isalnum((unsigned char)c) || c == '_' || c == '.' || c == '-' ? c : '-';
}

static void append_safe(buffer *out, const char *text) {
    for (; *text; text++)
        buffer_append_byte(out, safe_char(*text));
}

/* The fewest last parts of the key that tell it from the grid's others. */
static const char *key_label(const config_node *grid, size_t axis) {
    const char *key = grid->entries[axis].key;
    for (const char *tail = key + strlen(key); tail > key; tail--) {
        bool unique = tail[-1] == '.' && isalnum((unsigned char)*tail);
        for (size_t i = 0; unique && i < grid->count; i++)
            unique = i == axis || !text_ends_with(grid->entries[i].key, tail - 1);
        if (unique)
            return tail;
    }
    return key;
}

/* Whether the last parts of these values can name them. Otherwise their positions do. */
static bool values_are_labels(const config_node *values) {
    for (size_t i = 0; i < values->count; i++) {
        const char *label = path_name(values->entries[i].value->text);
        if (!*label || strlen(label) > MAX_LABEL_BYTES)
            return false;
        for (const char *c = label; *c; c++)
            if (safe_char(*c) != *c)
                return false;
        for (size_t j = 0; j < i; j++)
            if (strcmp(label, path_name(values->entries[j].value->text)) == 0)
                return false;
    }
    return true;
}

/* On one line, for people or as JSON. */
static drover_status write_value(config_loader *l, const config_node *node, bool json, buffer *out) {
    static const config_key any = {.type = KEY_VALUE};
    config_value value = {"null", "null"};
    if (node->kind == NODE_SCALAR)
        TRY(config_bind_scalar(l, &any, "a value", node, &value));
    if (node->kind == NODE_SCALAR || node->kind == NODE_NULL) {
        buffer_append_text(out, json ? value.json : value.text);
        return DROVER_OK;
    }
    buffer_append_byte(out, node->kind == NODE_LIST ? '[' : '{');
    for (size_t i = 0; i < node->count; i++) {
        buffer_append_text(out, i ? ", " : "");
        if (node->kind == NODE_MAP) {
            config_node key = {.kind = NODE_SCALAR, .text = node->entries[i].key, .quoted = true};
            TRY(write_value(l, &key, json, out));
            buffer_append_text(out, ": ");
        }
        TRY(write_value(l, node->entries[i].value, json, out));
    }
    buffer_append_byte(out, node->kind == NODE_LIST ? ']' : '}');
    return DROVER_OK;
}

static drover_status describe(config_loader *l, const config_node *node, bool json, const char **text) {
    buffer out = {0};
    drover_status status = write_value(l, node, json, &out);
    *text = out.failed ? NULL : arena_strdup(l->memory, buffer_text(&out));
    buffer_free(&out);
    return status == DROVER_OK && !*text ? error_memory(l->err) : status;
}

static drover_status name_variant(config_loader *l, const config_node *grid, size_t index) {
    if (index == 0 && !(l->named_by_value = ARENA_NEW(l->memory, bool, grid->count)))
        return error_memory(l->err);
    for (size_t axis = 0; index == 0 && axis < grid->count; axis++)
        l->named_by_value[axis] = values_are_labels(grid->entries[axis].value);
    buffer name = {0};
    for (size_t axis = 0; axis < grid->count && name.size <= MAX_VARIANT_BYTES; axis++) {
        const config_node *values = grid->entries[axis].value;
        size_t choice = config_grid_choice(l, grid, axis, index);
        buffer_append_text(&name, axis ? "_" : "");
        append_safe(&name, key_label(grid, axis));
        if (l->named_by_value[axis])
            buffer_printf(&name, "-%s", path_name(values->entries[choice].value->text));
        else
            buffer_printf(&name, "-%zu", choice);
    }
    config *variant = l->variant;
    bool usable = name.size <= MAX_VARIANT_BYTES && text_is_name(buffer_text(&name));
    for (const config *earlier = variant - index; usable && earlier < variant; earlier++)
        usable = strcmp(earlier->variant, buffer_text(&name)) != 0;
    variant->variant =
        usable ? arena_strdup(l->memory, name.data) : arena_printf(l->memory, "variant-%zu", index);
    bool failed = name.failed || !variant->variant;
    buffer_free(&name);
    return failed ? error_memory(l->err) : DROVER_OK;
}

drover_status config_grid_select(config_loader *l, const config_node *grid, size_t index,
                                 const config_node **root) {
    config_grid_value *values = ARENA_NEW(l->memory, config_grid_value, grid->count);
    if (!values)
        return error_memory(l->err);
    l->variant->grid = (config_grid_values){values, grid->count};
    for (size_t axis = 0; axis < grid->count; axis++) {
        const config_entry *entry = &grid->entries[axis];
        const config_node *value = entry->value->entries[config_grid_choice(l, grid, axis, index)].value;
        values[axis].key = entry->key;
        TRY(describe(l, value, false, &values[axis].value.text));
        TRY(describe(l, value, true, &values[axis].value.json));
        TRY(config_edit(l, entry->key, entry->where, value, root));
    }
    if (!l->trials)
        return name_variant(l, grid, index);
    l->variant->variant = arena_printf(l->memory, "trial-%02zu", index + 1);
    return arena_status(l->memory, l->err);
}
