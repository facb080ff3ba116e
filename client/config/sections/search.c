#include <math.h>
#include <stdio.h>
#include <string.h>

#include "client/config/sections/section.h"
#include "common/random.h"
#include "proto/search.h"

/* clang-format off */
#define OWNER config_halving
static const config_section halving_section = SECTION(
    {FIELD(factor, KEY_COUNT, "One in this many goes on from each rung, for this many times the steps."), .fallback = "3", RANGE(2, CONFIG_MAX_VARIANTS), .elsewhere = "eta reduction_factor"},
    {FIELD(rungs, KEY_COUNT, "How often variants are stopped; by default until fewer than factor are left."), RANGE(1, SEARCH_MAX_RUNGS)},
    {FIELD(stage, KEY_NAME, "The stage whose held-out loss decides; by default the last in which the variants differ.")});
#undef OWNER

#define OWNER config_search
const config_section config_search_section = SECTION(
    {FIELD(trials, KEY_COUNT, "How many variants to draw from the space."), RANGE(1, CONFIG_MAX_VARIANTS), .elsewhere = "n_trials num_samples"},
    {FIELD(seed, KEY_SEED, "Decides the draws."), .fallback = "42"},
    {FIELD(space, KEY_NODE, "For each key path, a list to choose from, or uniform, log_uniform or int_uniform with [LOW, HIGH]."), .elsewhere = "param_space parameters"},
    {FIELD(halving, KEY_SECTION, "Stops the worse variants early."), .section = &halving_section, .flags = KEY_OPTIONAL});
#undef OWNER
/* clang-format on */

typedef enum { UNIFORM, LOG_UNIFORM, INT_UNIFORM, DISTRIBUTIONS } distribution;
static const char *const DISTRIBUTION_NAMES[] = {"uniform", "log_uniform", "int_uniform"};

typedef struct {
    distribution kind;
    double low, high;
} range;

static drover_status read_range(config_loader *l, const config_entry *axis, range *out) {
    const config_entry *named =
        axis->value->kind == NODE_MAP && axis->value->count == 1 ? axis->value->entries : NULL;
    out->kind = UNIFORM;
    while (named && out->kind < DISTRIBUTIONS && strcmp(named->key, DISTRIBUTION_NAMES[out->kind]) != 0)
        out->kind++;
    if (!named || out->kind == DISTRIBUTIONS)
        return error_input(l->err,
                           "%s: the space's %.200s must be a list of values, or one of uniform, log_uniform "
                           "and int_uniform, as in {log_uniform: [1e-5, 1e-2]}",
                           axis->where, axis->key);
    const config_node *ends = named->value;
    if (ends->kind != NODE_LIST || ends->count != 2 ||
        !config_parse_number(ends->entries[0].value->text, &out->low) ||
        !config_parse_number(ends->entries[1].value->text, &out->high) || !(out->low < out->high) ||
        out->low < -1e15 || out->high > 1e15)
        return error_input(l->err, "%s: %s takes [LOW, HIGH]: two numbers within 1e15 of 0, the lower first",
                           named->where, named->key);
    if (out->kind == LOG_UNIFORM && out->low <= 0)
        return error_input(l->err, "%s: log_uniform's ends must be above 0", named->where);
    if (out->kind == INT_UNIFORM && (out->low != floor(out->low) || out->high != floor(out->high)))
        return error_input(l->err, "%s: int_uniform's ends must be whole numbers", named->where);
    return DROVER_OK;
}

/* A real is rounded to a ten-thousandth of its scale, so that it reads well, and no C library's last bit
 * reaches a job's key. */
static const config_node *draw_number(config_loader *l, const range *r, random_stream *stream,
                                      const char *where) {
    char text[32];
    if (r->kind == INT_UNIFORM) {
        snprintf(text, sizeof text, "%.0f",
                 r->low + (double)random_below(stream, (uint64_t)(r->high - r->low) + 1));
    } else {
        double unit = random_unit(random_next(stream));
        double value = r->kind == UNIFORM ? r->low + unit * (r->high - r->low)
                                          : exp(log(r->low) + unit * (log(r->high) - log(r->low)));
        int digits = 4 + (int)fmin(11, fmax(0, floor(log10(fabs(value) / (r->high - r->low)) + 1)));
        snprintf(text, sizeof text, "%.*g", digits, value);
        config_parse_number(text, &value);
        snprintf(text, sizeof text, "%.15g", fmin(fmax(value, r->low), r->high));
    }
    return config_node_scalar(l->memory, arena_strdup(l->memory, text), where);
}

/* A draw depends on the seed, the key and the trial's number alone, so more trials or keys change no other.
 */
static drover_status draw_axis(config_loader *l, const config_search *search, config_entry *axis) {
    const config_node *given = axis->value;
    range r = {0};
    TRY(given->kind == NODE_LIST ? config_grid_check_axis(l, "space", axis) : read_range(l, axis, &r));
    TRY(config_grid_check_key(l, "space", axis));
    uint64_t key = search->seed;
    for (const char *c = axis->key; *c; c++)
        key = random_at(key, (unsigned char)*c);
    config_node *drawn = config_node_new(l->memory, NODE_LIST, given->where, search->trials);
    for (uint32_t trial = 0; drawn && trial < search->trials; trial++) {
        random_stream stream = {.key = random_at(key, trial)};
        const config_node *value = given->kind == NODE_LIST
                                       ? given->entries[random_below(&stream, given->count)].value
                                       : draw_number(l, &r, &stream, given->where);
        TRY(arena_status(l->memory, l->err));
        config_node_add(drawn, (config_entry){.where = value->where, .value = value});
    }
    axis->value = drawn;
    return arena_status(l->memory, l->err);
}

static drover_status check_search(config_loader *l, const config_search *search, const config_node *grid) {
    if (search->space && search->space->kind != NODE_MAP)
        return REFUSE(l, &search->space, "space must be a map from key paths to lists or ranges");
    if (!search->trials != !search->space)
        return REFUSE(l, search->trials ? (const void *)&search->trials : (const void *)&search->space,
                      "trials and space go together; leave both out to search the grid");
    if (search->space && grid)
        return REFUSE(l, &search->space,
                      "a config has a space or a grid, not both; move the grid's lists here");
    if (!search->space && (!grid || !search->halving))
        return error_input(l->err, "%s: search needs trials and a space, or else halving and a grid",
                           search->where);
    if (!search->space && config_given(l->variant, &search->seed))
        return REFUSE(l, &search->seed, "the search's seed only draws trials, and there are none");
    return DROVER_OK;
}

drover_status config_search_read(config_loader *l, const config_node *root, const config_node *grid,
                                 const config_search **search) {
    const config_entry *entry = config_node_find(root, "search");
    *search = NULL;
    if (!entry)
        return DROVER_OK;
    config_node *alone = config_node_new(l->memory, NODE_MAP, root->where, 1);
    l->variant = ARENA_NEW(l->memory, config, 1);
    TRY(arena_status(l->memory, l->err));
    config_node_add(alone, *entry);
    TRY(config_check_keys(l, root));
    TRY(config_bind(l, alone));
    *search = l->variant->search;
    if (*search && (*search)->space && (*search)->space->kind == NODE_MAP)
        ((config_search *)*search)->space = config_copy_axes(l, (*search)->space);
    TRY(arena_status(l->memory, l->err));
    return *search ? check_search(l, *search, grid) : DROVER_OK;
}

drover_status config_search_draw(config_loader *l, const config_search *search, config_node **axes) {
    if (!(*axes = config_node_copy(l->memory, search->space, 0)))
        return error_memory(l->err);
    for (size_t i = 0; i < (*axes)->count; i++)
        TRY(draw_axis(l, search, &(*axes)->entries[i]));
    return DROVER_OK;
}

const config_node *config_search_resolve(config_loader *l, const config_search *search,
                                         const config_node *axes, const config_node *resolved) {
    config_node *space = config_node_copy(l->memory, search->space, 0);
    for (size_t i = 0; space && i < space->count; i++) {
        const config_node *given = space->entries[i].value;
        config_node *list = given->kind == NODE_LIST ? config_node_copy(l->memory, given, 0) : NULL;
        for (size_t trial = 0; list && trial < search->trials; trial++)
            for (size_t j = 0; j < list->count; j++)
                if (given->entries[j].value == axes->entries[i].value->entries[trial].value)
                    list->entries[j].value = resolved->entries[i].value->entries[trial].value;
        space->entries[i].value = list ? list : given;
    }
    return space;
}
